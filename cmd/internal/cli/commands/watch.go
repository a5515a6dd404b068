package commands

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/job"
	"github.com/leasefs/leasefs/cmd/internal/status"
	"github.com/urfave/cli/v2"
)

// followPoll is the pause between two reads of the resource.
const followPoll = 250 * time.Millisecond

func Watch() *cli.Command {
	return &cli.Command{
		Name:      "watch",
		Usage:     "print who holds a lease, and again at each change",
		UsageText: "leasefs watch [--json] FILE",
		Description: `Each line is STATE HOSTS TOKEN NOTE, with - for no hosts or no token. It reads the resource four
times a second, so it can miss a shorter hold. While that fails, the state is unknown.

Example:
  leasefs watch /mnt/leases/jobs/leader | while read -r state host token note; do ./follow "$note"; done`,
		Flags:  []cli.Flag{&cli.BoolFlag{Name: "json", Usage: "print an object on each line", DisableDefaultText: true}},
		Action: runWatch,
	}
}

func runWatch(c *cli.Context) error {
	path, err := oneFile(c)
	if err != nil {
		return err
	}
	for last := ""; ; time.Sleep(followPoll) {
		// It is opened afresh, to follow the name through removals and new mounts.
		file, err := job.Open(path, 0)
		now := status.Unseen(err)
		if err == nil {
			now = status.Follow(file)
			file.Close()
		} else if last == "" && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		if now.Key() == last {
			continue
		}
		if last = now.Key(); c.Bool("json") {
			err = json.NewEncoder(os.Stdout).Encode(now)
		} else {
			_, err = fmt.Println(now.Line())
		}
		if err != nil {
			return err
		}
	}
}
