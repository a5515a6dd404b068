package commands

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/fs"
	"github.com/urfave/cli/v2"
)

func Request() *cli.Command {
	return &cli.Command{
		Name:      "request",
		Usage:     "ask the exclusive holder of a lease, on any host, to stop",
		UsageText: "leasefs request [--force] FILE",
		Description: `The holders get SIGTERM within twice their host's I/O timeout. It neither waits for that
nor reserves the lease. Sharers cannot be asked.

Examples:
  leasefs request /mnt/leases/jobs/backup
  leasefs request --force /mnt/leases/jobs/backup && flock /mnt/leases/jobs/backup ./backup.sh`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "force", Aliases: []string{"f"}, Usage: "SIGKILL instead of SIGTERM", DisableDefaultText: true},
		},
		Action: runRequest,
	}
}

func runRequest(c *cli.Context) error {
	file, err := oneFile(c)
	if err != nil {
		return err
	}
	hostID, err := fs.Request(file, c.Bool("force"))
	switch {
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("%w; that takes root, or the user who mounted it", err)
	case errors.Is(err, syscall.EROFS):
		return fmt.Errorf("%w; a request needs a mount that has joined the lockspace", err)
	case err != nil:
		return err
	case hostID == 0:
		plain.Say(fmt.Sprintf("no live host holds %s exclusively, so nobody was asked", file))
	default:
		fmt.Printf("asked host %d to give up %s\n", hostID, plain.Message(file))
	}
	return nil
}
