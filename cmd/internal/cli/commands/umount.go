package commands

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/daemon"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/fs"
	"github.com/urfave/cli/v2"
)

// exitPatience limits the wait for a daemon that has done its work. Only I/O
// that hangs in the kernel keeps it that long.
const exitPatience = 5 * time.Second

func Umount() *cli.Command {
	return &cli.Command{
		Name:      "umount",
		Usage:     "leave the lockspaces and unmount",
		UsageText: "leasefs umount [--force] MOUNTPOINT",
		Description: `Returns when the daemon is gone. While leases are held it refuses, and names the holders.

Examples:
  leasefs umount /mnt/leases
  leasefs umount --force /mnt/leases`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "force", Aliases: []string{"f"}, Usage: "first stop the holders: SIGTERM, and SIGKILL after half the fence timeout", DisableDefaultText: true},
		},
		Action: runUmount,
	}
}

func runUmount(c *cli.Context) error {
	if c.NArg() != 1 || c.Args().First() == "" {
		return exit.Usage("umount takes one MOUNTPOINT, as in: leasefs umount /mnt/leases")
	}
	pid, err := fs.Unmount(c.Args().First(), c.Bool("force"))
	if pid != 0 && !daemon.AwaitExit(pid, exitPatience) {
		plain.Say(fmt.Sprintf("unmounted, but process %d cannot exit until its I/O on the storage returns", pid))
	}
	switch {
	case errors.Is(err, fs.ErrBusy):
		return fmt.Errorf("%w; wait for the holders, or stop them with --force", err)
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("%w; that takes root, or the user who mounted it", err)
	}
	return err
}
