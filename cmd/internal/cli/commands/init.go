package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/leasefs/leasefs/cmd/internal/cli/flags"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/cmd/internal/storage"
	"github.com/leasefs/leasefs/lease"
	"github.com/urfave/cli/v2"
)

func Init() *cli.Command {
	return &cli.Command{
		Name:      "init",
		Usage:     "format a lockspace on a block device, on a file or in a directory",
		UsageText: "leasefs init [options] STORAGE NAME",
		Description: `Prints the lockspace's UUID. A missing file is made, and grows as resources are added.
In a directory, that file is NAME.leases.

Examples:
  leasefs init /dev/mapper/shared jobs
  leasefs init --hosts 8 --io-timeout 2 /srv/nfs/leases jobs`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "hosts", Usage: "allow host IDs up to `N`", DefaultText: "64"},
			&cli.StringFlag{Name: "io-timeout", Usage: "the hosts' default I/O timeout `T`, 1 to 255 s", DefaultText: "10s"},
			&cli.StringFlag{Name: "sector-size", Usage: "`SIZE` of a sector: 512 or 4096", DefaultText: "the storage's physical one"},
			&cli.StringFlag{Name: "align", Usage: "`SIZE` of an area: 1M, or with 4096-byte sectors also 2M, 4M or 8M", DefaultText: "1M for 512, 8M for 4096"},
			&cli.BoolFlag{Name: "force", Usage: "overwrite storage that is not blank, once no host shows a sign of life", DisableDefaultText: true},
			&cli.BoolFlag{Name: "forget", Usage: "with --force: the machines of hosts that have not left are switched off, or restarted", DisableDefaultText: true},
		},
		Action: runInit,
	}
}

func runInit(c *cli.Context) error {
	if c.NArg() != 2 {
		return exit.Usage("init takes STORAGE and NAME, as in: leasefs init /dev/mapper/shared jobs")
	}
	path, name := c.Args().Get(0), c.Args().Get(1)
	v := flags.Values{Context: c}
	o := lease.FormatOptions{
		Hosts: v.Hosts(), IOTimeout: v.IOTimeout(), Force: c.Bool("force"), Forget: c.Bool("forget"), Progress: plain.Say,
		SectorSize: int(v.Size("sector-size", "512 or 4096")), Align: v.Size("align", "1M, 2M, 4M or 8M"),
	}
	if v.Err != nil {
		return v.Err
	}
	if o.Forget && !o.Force {
		return exit.Usage("--forget goes with --force")
	}
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	var err error
	if storage.IsDirectory(path) {
		if path, err = fileToFormat(ctx, path, name); err != nil {
			return err
		}
	}
	if o.NewFile, err = storage.NeedsNewFile(path); err != nil {
		return err
	}
	info, err := lease.Format(ctx, path, name, o)
	switch {
	case errors.Is(err, os.ErrExist):
		return fmt.Errorf("%s: %w: someone else has just made it", path, lease.ErrRefused)
	case errors.Is(err, lease.ErrRefused) && !o.Force:
		return fmt.Errorf("%w; check the path, and use --force only if its content may be lost", err)
	case err != nil:
		return err
	}
	storage.AnnounceFormat(path, name, o.NewFile)
	_, err = fmt.Println(info.UUID)
	return err
}

// fileToFormat returns the file for a lockspace in a directory, unless its name is
// in use in another file there.
func fileToFormat(ctx context.Context, dir, name string) (string, error) {
	found, err := lease.Discover(ctx, lease.Sources{Paths: []string{dir}, Report: plain.Say}, lease.Options{ReadOnly: true})
	if err != nil {
		return "", err
	}
	defer found.Close()
	path, err := found.PathFor(name)
	if !errors.Is(err, os.ErrExist) {
		return path, err
	}
	for _, ls := range found.Lockspaces() {
		if info := ls.Info(); info.Name == name && info.Path != path {
			return "", fmt.Errorf("%s: %w: it has lockspace %q already, in %s", dir, lease.ErrRefused, name, cmp.Or(info.Path, "the leaders of some resources"))
		}
	}
	return path, nil
}
