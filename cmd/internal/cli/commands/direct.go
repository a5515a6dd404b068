package commands

import (
	"os"
	"slices"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/lease/direct"
	"github.com/urfave/cli/v2"
)

func Direct() *cli.Command {
	return &cli.Command{
		Name:      "direct",
		Usage:     "work on storage as \"sanlock direct\" does, without joining",
		UsageText: "leasefs direct ACTION [options]",
		Description: `Options, output and exit status (0 or 1) are sanlock's. init and write_leader overwrite without asking.
Storage in the native format is refused.

  init -s LOCKSPACE [-o io_timeout] [GEOMETRY]
  init -r RESOURCE [-n num_hosts] [-z 1] [GEOMETRY]
  read_leader -s LOCKSPACE | -r RESOURCE
  write_leader -s LOCKSPACE | -r RESOURCE -F file
  dump path[:offset[:size]] [-f 1|2] [GEOMETRY]
  next_free path[:offset] [GEOMETRY]
  acquire_id -s LOCKSPACE [-e host_name] [-o io_timeout]
  renew_id -s LOCKSPACE [-e host_name] [-o io_timeout]
  release_id -s LOCKSPACE [-e host_name] [--force]
  acquire -r RESOURCE -i host_id -g generation [-s LOCKSPACE]
  release -r RESOURCE [-i host_id -g generation] [-s LOCKSPACE] [--force]
  format -x RINDEX [GEOMETRY] [-s LOCKSPACE] [--force]
  lookup -x RINDEX [-e name | -e name:offset | -e :offset]
  update -x RINDEX -e name:offset [-z 1] [-s LOCKSPACE] [--force]
  rebuild -x RINDEX [-s LOCKSPACE] [--force]

  LOCKSPACE  name:host_id:path:offset
  RESOURCE   lockspace:name:path:offset, and up to three more :path:offset
  RINDEX     lockspace:path:offset
  GEOMETRY   -Z 512 -A 1M, or -Z 4096 -A 1M|2M|4M|8M

Examples:
  leasefs direct dump leases.img -f 1
  leasefs direct lookup -x jobs:leases.img:1M -e backup
  leasefs direct read_leader -r jobs:backup:leases.img:3M`,
		SkipFlagParsing: true,
		Action: func(c *cli.Context) error {
			args := c.Args().Slice()
			if slices.Contains(args, "--help") || len(args) == 1 && args[0] == "-h" {
				return cli.ShowCommandHelp(c.Lineage()[1], "direct")
			}
			return exit.Silently(direct.Run(args, os.Stdout, os.Stderr))
		},
	}
}
