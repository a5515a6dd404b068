// Package mount is "leasefs mount", and the same under the name that mount(8) calls.
package mount

import "github.com/urfave/cli/v2"

func Command() *cli.Command {
	return &cli.Command{
		Name:      "mount",
		Usage:     "join lockspaces and show their leases as files",
		UsageText: "leasefs mount [options] [STORAGE...] MOUNTPOINT",
		Description: `STORAGE is a block device, a file or a directory, and is searched for lockspaces and
resources. Returns once leases can be taken. Joining takes twice the I/O timeout.

Examples:
  leasefs mount /dev/mapper/shared /mnt/leases
  leasefs mount --create jobs leases.img mnt
  leasefs mount --read-only /dev/mapper/vg-lvmlock /var/lib/libvirt/sanlock /mnt/look
  leasefs mount -s demo:3:/dev/sda:0 -r demo:db:/dev/sdb:0:/dev/sdc:0:/dev/sdd:0 /mnt/leases`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "create", Usage: "first make the storage file, lockspace `NAME` and the mountpoint, where missing"},
			&cli.StringFlag{Name: "hosts", Usage: "allow host IDs up to `N` in what --create or mkdir makes", DefaultText: "64"},
			&cli.StringSliceFlag{Name: "s", Usage: "also serve the `LOCKSPACE` name:host_id:path:offset; may be repeated", KeepSpace: true},
			&cli.StringSliceFlag{Name: "r", Usage: "also serve the `RESOURCE` lockspace:name:path:offset, with up to three more :path:offset; may be repeated", KeepSpace: true},
			&cli.StringFlag{Name: "uuid", Usage: "refuse any lockspace but the one with this `UUID`"},
			&cli.StringFlag{Name: "host-id", Usage: "join as host `N`", DefaultText: "a free one"},
			&cli.StringFlag{Name: "host-name", Usage: "the `NAME` that other hosts see", DefaultText: "this machine's, and a digest"},
			&cli.StringFlag{Name: "io-timeout", Usage: "the limit `T` on one I/O, 1 to 255 s; leases are lost after 8T without renewal", DefaultText: "the lockspace's"},
			&cli.StringFlag{Name: "fence-timeout", Usage: "the time `W` to stop holders of a lost lease, 2 to 60 s", DefaultText: "60s"},
			&cli.StringFlag{Name: "sanlock-watchdog-timeout", Usage: "the `W` of sanlock hosts in the lockspace", DefaultText: "60s"},
			&cli.StringFlag{Name: "watchdog", Usage: "reset the machine rather than let a holder outlive its lease, through `WHAT`: none, wdmd or a device", Value: "none"},
			&cli.BoolFlag{Name: "read-only", Usage: "browse: write nothing, join nothing", DisableDefaultText: true},
			&cli.StringFlag{Name: "group", Usage: "let members of `GROUP` take leases"},
			&cli.BoolFlag{Name: "foreground", Usage: "do not go into the background", DisableDefaultText: true},
			&cli.StringFlag{Name: "pid-file", Usage: "write the daemon's process ID to `FILE`"},
			&cli.StringFlag{Name: "log-file", Usage: "append the log to `FILE`", DefaultText: "syslog, or stderr in the foreground"},
			&cli.StringFlag{Name: "log-level", Usage: "the least `LEVEL` to log: debug, info, warn or error", Value: "info"},
			&cli.StringFlag{Name: "log-format", Usage: "the log's `FORMAT`: text or json", Value: "text"},
			&cli.StringFlag{Name: "metrics", Usage: "serve Prometheus metrics at /metrics on `ADDR`: HOST:PORT, or the absolute path of a socket", DefaultText: "off"},
		},
		Action: func(c *cli.Context) error { return runMount(c, "") },
	}
}
