package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/cmd/internal/status"
	"github.com/leasefs/leasefs/cmd/internal/storage"
	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
	"github.com/urfave/cli/v2"
)

func Replace() *cli.Command {
	return &cli.Command{
		Name:      "replace",
		Usage:     "put a new disk in the place of one of three or five, while hosts go on working",
		UsageText: "leasefs replace LOCKSPACE-DIRECTORY OLD NEW",
		Description: `OLD is as leasefs status shows it, and need not be there. NEW is a blank device or file, a file
to make, or OLD itself. Every host must have NEW at that path, or at one that its mount was given.
If it is interrupted, the lockspace goes without either disk until it is run again.

Examples:
  leasefs replace /mnt/leases/jobs /dev/mapper/b /dev/mapper/d
  leasefs replace /mnt/leases/jobs /dev/mapper/b /dev/mapper/b`,
		Action: runReplace,
	}
}

func runReplace(c *cli.Context) error {
	const form = "replace takes LOCKSPACE-DIRECTORY, OLD and NEW, as in: leasefs replace /mnt/leases/jobs /dev/mapper/b /dev/mapper/d"
	if c.NArg() != 3 {
		return exit.Usage(form)
	} else if err := storage.CheckPaths(c.Args().Slice(), form); err != nil {
		return err
	}
	dir, oldPath, newPath := c.Args().Get(0), c.Args().Get(1), c.Args().Get(2)
	mounted, err := mountedLockspace(dir)
	if err = cmp.Or(err, storage.CheckUnmounted([]string{newPath})); err != nil {
		return err
	}
	disks, err := storage.NewDisks(newPath)
	if err != nil {
		return err
	}
	return resumable(c.Context, "run it again, since the lockspace may have neither disk now", func(ctx context.Context) error {
		found, err := openMounted(ctx, mounted)
		if err != nil {
			return err
		}
		defer found.Close()
		if err := found.Lockspaces()[0].Replace(ctx, oldPath, newPath, plain.Say); err != nil {
			return err
		}
		disks.WarnOfPrivate()
		plain.Say(fmt.Sprintf("replaced %s with %s; name that in every host's fstab or configuration", oldPath, newPath))
		return nil
	})
}

func mountedLockspace(dir string) (m status.Mounted, err error) {
	mountpoint, within, err := fs.Locate(dir)
	if err == nil && mountpoint != "" && !strings.HasPrefix(within, ".") && !strings.Contains(within, "/") {
		m, err = status.ReadMounted(filepath.Join(mountpoint, within))
	}
	switch {
	case daemonDied(err):
		return m, fmt.Errorf("the daemon of %s has died; run the same mount command again", dir)
	case err != nil && exit.Status(err) == exit.NotAllowed:
		return m, err
	case err != nil || m.Format == "":
		return m, errors.Join(exit.Usage(fmt.Sprintf("%s is not a lockspace's directory on a leasefs mount, such as /mnt/leases/jobs", dir)), err)
	case len(m.Disks) < 2:
		return m, exit.Usage(fmt.Sprintf("the lockspace in %s has one disk; leasefs convert moves it to others", dir))
	}
	return m, nil
}

// openMounted returns storage with just that lockspace. The mount's paths may lead elsewhere by now.
func openMounted(ctx context.Context, m status.Mounted) (*lease.Storage, error) {
	found, err := lease.Discover(ctx, lease.Sources{Paths: m.Disks}, lease.Options{})
	if errors.Is(err, lease.ErrNotLockspace) || errors.Is(err, lease.ErrDamaged) {
		// A failed disk may have been given to another lockspace, or be a copy of a good one.
		if working, again := lease.Discover(ctx, lease.Sources{Paths: m.Working}, lease.Options{}); again == nil {
			found, err = working, nil
		}
	}
	if err != nil {
		return nil, storage.ExplainMissing(err, m.Disks)
	}
	if spaces := found.Lockspaces(); len(spaces) != 1 || spaces[0].Info().UUID != m.UUID {
		return nil, errors.Join(fmt.Errorf("%s: %w with the mount's UUID %s; run replace where those paths lead to its disks", found, lease.ErrNotLockspace, m.UUID), found.Close())
	}
	return found, nil
}
