package cli

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/logs"
	"github.com/leasefs/leasefs/cmd/internal/scrape"
	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
	"github.com/urfave/cli/v2"
)

func mountCommand() *cli.Command {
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
			&cli.GenericFlag{Name: "s", Usage: "also serve the `LOCKSPACE` name:host_id:path:offset; may be repeated", Value: new(repeated)},
			&cli.GenericFlag{Name: "r", Usage: "also serve the `RESOURCE` lockspace:name:path:offset, with up to three more :path:offset; may be repeated", Value: new(repeated)},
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

type mountFlags struct {
	Request
	server     fs.Options
	foreground bool
	pidFile    string
	log        logs.Options
	metrics    string
}

func readMountFlags(c *cli.Context) (*mountFlags, error) {
	areas, err := readAreas(c)
	if err != nil {
		return nil, err
	}
	m, v, args := &mountFlags{Request: areas}, values{Context: c}, c.Args().Slice()
	if len(args) == 0 || len(args) == 1 && !m.hasAreas() || slices.Contains(args, "") {
		return nil, usage("mount takes STORAGE and MOUNTPOINT, as in: leasefs mount /dev/mapper/shared /mnt/leases")
	}
	m.Sources.Paths, m.Mountpoint = args[:len(args)-1], args[len(args)-1]
	m.Create, m.UUID, m.server.Group = v.text("create"), strings.ToLower(v.text("uuid")), v.group("group")
	m.foreground, m.pidFile, m.metrics, m.HostIDSet = c.Bool("foreground"), v.text("pid-file"), v.text("metrics"), c.IsSet("host-id")
	if watchdog := v.text("watchdog"); watchdog != "none" {
		m.server.Watchdog = watchdog
	}
	m.Format = lease.FormatOptions{Hosts: v.hosts(), IOTimeout: v.ioTimeout()}
	m.Options = lease.Options{ReadOnly: c.Bool("read-only"), IOTimeout: v.ioTimeout(), SanlockWatchdogTimeout: v.sanlockTimeout()}
	m.Join = lease.JoinOptions{
		HostID:       v.hostID(),
		HostName:     cmp.Or(v.text("host-name"), defaultHostName(m.Mountpoint)),
		FenceTimeout: cmp.Or(v.seconds("fence-timeout", 2, 60), min(time.Minute, cmp.Or(m.Options.SanlockWatchdogTimeout, time.Minute))),
	}
	m.log = readLogFlags(&v)
	if m.UUID != "" && !regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`).MatchString(m.UUID) {
		v.refuse("uuid", "the UUID that init printed")
	}
	if m.metrics != "" && !scrape.IsAddress(m.metrics) {
		v.refuse("metrics", "HOST:PORT with a port from 0 to 65535, or the absolute path of a socket, of at most 107 bytes")
	}
	return m, cmp.Or(v.err, checkPathLimits(m.paths()), m.checkCombination())
}

func readLogFlags(v *values) logs.Options {
	o := logs.Options{File: v.text("log-file"), Syslog: !v.Bool("foreground"), JSON: v.String("log-format") == "json"}
	if !o.JSON && v.String("log-format") != "text" {
		v.refuse("log-format", "text or json")
	}
	if o.Level.UnmarshalText([]byte(v.String("log-level"))) != nil {
		v.refuse("log-level", "debug, info, warn or error")
	}
	return o
}

func (m *mountFlags) hasAreas() bool { return len(m.Sources.Lockspaces)+len(m.Sources.Resources) > 0 }

// paths lists the storage that the operands, -s and -r name.
func (m *mountFlags) paths() []string {
	paths := slices.Clone(m.Sources.Paths)
	for _, l := range m.Sources.Lockspaces {
		paths = append(paths, l.Place.Path)
	}
	for _, r := range m.Sources.Resources {
		for _, disk := range r.Disks {
			paths = append(paths, disk.Path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (m *mountFlags) checkCombination() error {
	switch {
	case m.Create == "" && m.Format.Hosts != 0 && !slices.ContainsFunc(m.Sources.Paths, isDirectory):
		return usage("--hosts goes with --create, or with a directory for mkdir; an existing lockspace keeps what init gave it")
	case m.Create != "" && m.Options.ReadOnly:
		return usage("--create writes, and --read-only does not; choose one")
	case m.server.Watchdog != "" && m.Options.ReadOnly:
		return usage("--watchdog protects holders, and --read-only has none; choose one")
	case m.HostIDSet && m.Options.ReadOnly:
		return usage("--host-id joins, and --read-only does not; choose one")
	case m.Create != "" && len(m.Sources.Paths) != 1:
		return usage(fmt.Sprintf("--create takes one STORAGE, not %d", len(m.Sources.Paths)))
	case m.Create != "" && m.hasAreas():
		return usage("--create makes storage, and -s and -r name areas that exist; choose one")
	}
	return nil
}

// defaultHostName differs between mounts of one machine, and stays over reboots.
func defaultHostName(mountpoint string) string {
	// Whatever of these is missing only makes the name less telling.
	machine, _ := os.Hostname()
	identity, _ := os.ReadFile("/etc/machine-id")
	path, _ := filepath.Abs(mountpoint)
	digest := sha256.Sum256(fmt.Appendf(nil, "leasefs\x00%s\x00%s\x00%s", identity, machine, path))
	machine, _, _ = strings.Cut(machine, ".")
	return fmt.Sprintf("%s-%x", machine[:min(len(machine), lease.MaxHostName-9)], digest[:4])
}
