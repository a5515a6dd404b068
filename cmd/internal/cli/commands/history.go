package commands

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/job"
	"github.com/leasefs/leasefs/cmd/internal/status"
	"github.com/leasefs/leasefs/fs"
	"github.com/urfave/cli/v2"
)

func History() *cli.Command {
	return &cli.Command{
		Name:      "history",
		Usage:     "show a lease's recent holds, on all hosts",
		UsageText: "leasefs history [--json] FILE",
		Description: `Oldest first. Each host keeps its last three holds at least, and usually eight.

Example:
  leasefs history /mnt/leases/jobs/backup`,
		Flags:  []cli.Flag{&cli.BoolFlag{Name: "json", Usage: "print one object", DisableDefaultText: true}},
		Action: runHistory,
	}
}

func runHistory(c *cli.Context) error {
	path, err := oneFile(c)
	if err != nil {
		return err
	}
	file, err := job.Open(path, 0)
	if errors.Is(err, os.ErrNotExist) {
		return exit.Usage(err.Error())
	} else if err != nil {
		return err
	}
	defer file.Close()
	holds, err := fs.History(file)
	if err != nil {
		return fmt.Errorf("%q: %w", path, err)
	} else if c.Bool("json") {
		return json.NewEncoder(os.Stdout).Encode(status.HistoryOf(holds))
	}
	_, err = fmt.Print(status.HistoryOf(holds).Text())
	return err
}
