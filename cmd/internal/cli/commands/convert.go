package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/cmd/internal/cli/flags"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/cmd/internal/storage"
	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
	"github.com/urfave/cli/v2"
)

func Convert() *cli.Command {
	return &cli.Command{
		Name:      "convert",
		Usage:     "copy an unmounted lockspace to new disks in the native format, and retire the old ones",
		UsageText: "leasefs convert [options] --to NEW [--to NEW...] OLD...",
		Description: `Prints the new UUID. OLD is the storage of one lockspace, in either format. Names and values are
kept, and tokens go on rising. It refuses while a host lives. Afterwards OLD grants nothing.
If it is interrupted nothing is lost; run it again.

Examples:
  leasefs convert --ttl 15 --to /dev/mapper/a --to /dev/mapper/b --to /dev/mapper/c /dev/mapper/shared
  leasefs convert --hosts 200 --to larger.img leases.img`,
		Flags: []cli.Flag{
			&cli.StringSliceFlag{Name: "to", Usage: "a blank device or file, or a file to make, as one of 1, 3 or 5 `NEW` disks; may be repeated", KeepSpace: true},
			&cli.StringFlag{Name: "ttl", Usage: "a dead host's leases move after `TIME`, which is 8T + W; 2 s to 35 min", DefaultText: "as it was"},
			&cli.StringFlag{Name: "hosts", Usage: "allow host IDs up to `N`", DefaultText: "as it was"},
			&cli.StringFlag{Name: "resources", Usage: "make room for `N` resources and directories", DefaultText: "16000 or what fits, or more if it had more"},
			&cli.StringFlag{Name: "io-timeout", Usage: "the hosts' default I/O timeout `T`, 0.1 to 255 s", DefaultText: "as it was"},
			&cli.StringFlag{Name: "fence-timeout", Usage: "the hosts' default time `W` to stop holders, 0.5 to 60 s", DefaultText: "as it was"},
			&cli.StringFlag{Name: "sector-size", Usage: "`SIZE` of a sector, and of a value: 512 or 4096", DefaultText: "the new disks' physical one"},
			&cli.BoolFlag{Name: "forget", Usage: "the machines of hosts that have not left, or of a convert that was cut short, are switched off, or restarted", DisableDefaultText: true},
			&cli.BoolFlag{Name: "salvage", Usage: "pass over what is damaged in a native lockspace, so that a name or a value may be lost or old", DisableDefaultText: true},
		},
		Action: runConvert,
	}
}

func runConvert(c *cli.Context) error {
	const form = "convert takes --to NEW and OLD, as in: leasefs convert --to /dev/mapper/new /dev/mapper/shared"
	from, to := c.Args().Slice(), c.StringSlice("to")
	v := flags.Values{Context: c}
	f := v.NewLockspace()
	if err := cmp.Or(v.Err, storage.CheckPaths(from, form), storage.CheckPaths(to, form)); err != nil {
		return err
	} else if err := cmp.Or(storage.CheckUnmounted(slices.Concat(from, to)), storage.CheckApart(from, to)); err != nil {
		return err
	}
	disks, err := storage.NewDisks(to...)
	if err != nil {
		return err
	}
	return resumable(c.Context, "nothing is lost, so run it again", func(ctx context.Context) error {
		info, err := lease.Convert(ctx, from, to, lease.ConvertOptions{
			Hosts: f.Hosts, Resources: f.Resources, SectorSize: f.SectorSize, IOTimeout: f.IOTimeout, FenceTimeout: f.FenceTimeout,
			Forget: c.Bool("forget"), Salvage: c.Bool("salvage"), Rename: fs.FileName, Progress: plain.Say,
		})
		if errors.Is(err, lease.ErrFull) {
			return exit.Usage(err.Error())
		} else if err != nil {
			return storage.ExplainMissing(err, from)
		}
		disks.Announce(info)
		plain.Say("the old storage is retired; give every host the new storage, and its UUID")
		_, err = fmt.Println(info.UUID)
		return err
	})
}
