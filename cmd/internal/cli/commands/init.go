package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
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
		Usage:     "format a lockspace on block devices, on files or in a directory",
		UsageText: "leasefs init [options] DISK... NAME",
		Description: `Prints the lockspace's UUID. It has 1, 3 or 5 disks, and needs a majority of them. A missing
file is made, and stays sparse. If the one DISK is a directory, that file is NAME.leases in it.

To share a disk with sanlock, give --format sanlock; --align implies it. That
format has one disk, and no --ttl, --fence-timeout or --resources.

Examples:
  leasefs init /dev/mapper/shared jobs
  leasefs init --ttl 10 /dev/mapper/a /dev/mapper/b /dev/mapper/c jobs
  leasefs init --hosts 8 --io-timeout 2 /srv/nfs/leases jobs`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "format", Usage: "the `FORMAT` on disk: native or sanlock", DefaultText: "native"},
			&cli.StringFlag{Name: "ttl", Usage: "a dead host's leases move after `TIME`, which is 8T + W; 2 s to 35 min", DefaultText: "140s, or 15s on several disks"},
			&cli.StringFlag{Name: "hosts", Usage: "allow host IDs up to `N`", DefaultText: "64"},
			&cli.StringFlag{Name: "resources", Usage: "make room for `N` resources and directories", DefaultText: "16000, or what fits"},
			&cli.StringFlag{Name: "io-timeout", Usage: "the hosts' default I/O timeout `T`, 0.1 to 255 s; whole seconds in sanlock's format", DefaultText: "10s, or 1s on several disks"},
			&cli.StringFlag{Name: "fence-timeout", Usage: "the hosts' default time `W` to stop holders, 0.5 to 60 s", DefaultText: "60s, or 7s on several disks"},
			&cli.StringFlag{Name: "sector-size", Usage: "`SIZE` of a sector: 512 or 4096", DefaultText: "the storage's physical one"},
			&cli.StringFlag{Name: "align", Usage: "`SIZE` of an area in sanlock's format: 1M, or with 4096-byte sectors also 2M, 4M or 8M", DefaultText: "1M for 512, 8M for 4096"},
			&cli.BoolFlag{Name: "force", Usage: "overwrite storage that is not blank, once no host shows a sign of life", DisableDefaultText: true},
			&cli.BoolFlag{Name: "forget", Usage: "with --force: the machines of hosts that have not left are switched off, or restarted", DisableDefaultText: true},
		},
		Action: runInit,
	}
}

func runInit(c *cli.Context) error {
	args := c.Args().Slice()
	if len(args) < 2 {
		return exit.Usage("init takes DISK and NAME, as in: leasefs init /dev/mapper/shared jobs")
	}
	paths, name := args[:len(args)-1], args[len(args)-1]
	if len(paths)%2 == 0 && strings.Contains(name, "/") {
		return exit.Usage(fmt.Sprintf("%q is a path, and the lockspace's NAME comes last", name))
	}
	v := flags.Values{Context: c}
	o := v.NewLockspace()
	o.Force, o.Forget, o.Progress = c.Bool("force"), c.Bool("forget"), plain.Say
	if err := cmp.Or(v.Err, storage.CheckPathLimits(paths)); err != nil {
		return err
	}
	if o.Forget && !o.Force {
		return exit.Usage("--forget goes with --force")
	}
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	var err error
	if len(paths) == 1 && storage.IsDirectory(paths[0]) {
		if paths[0], err = fileToFormat(ctx, paths[0], name); err != nil {
			return err
		}
	}
	disks, err := storage.NewDisks(paths...)
	if err != nil {
		return err
	}
	info, err := disks.Format(ctx, name, o)
	switch {
	case errors.Is(err, os.ErrExist):
		return fmt.Errorf("%s: %w: someone else has just made it", strings.Join(paths, " or "), lease.ErrRefused)
	case errors.Is(err, lease.ErrRefused) && !o.Force:
		return fmt.Errorf("%w; check the path, and use --force only if its content may be lost", err)
	case err != nil:
		return err
	}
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
