package mount

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/cli/flags"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/logs"
	"github.com/leasefs/leasefs/cmd/internal/scrape"
	"github.com/leasefs/leasefs/cmd/internal/storage"
	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
	"github.com/leasefs/leasefs/lease/direct"
	"github.com/urfave/cli/v2"
)

type mountFlags struct {
	storage.Request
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
	m, v, args := &mountFlags{Request: areas}, flags.Values{Context: c}, c.Args().Slice()
	if len(args) == 0 || len(args) == 1 && !m.hasAreas() || slices.Contains(args, "") {
		return nil, exit.Usage("mount takes STORAGE and MOUNTPOINT, as in: leasefs mount /dev/mapper/shared /mnt/leases")
	}
	m.Sources.Paths, m.Mountpoint = args[:len(args)-1], args[len(args)-1]
	m.Create, m.UUID, m.server.Group = v.Text("create"), strings.ToLower(v.Text("uuid")), v.Group("group")
	m.foreground, m.pidFile, m.metrics, m.HostIDSet = c.Bool("foreground"), v.Text("pid-file"), v.Text("metrics"), c.IsSet("host-id")
	if watchdog := v.Text("watchdog"); watchdog != "none" {
		m.server.Watchdog = watchdog
	}
	m.Format = v.NewLockspace()
	m.Options = lease.Options{ReadOnly: c.Bool("read-only"), IOTimeout: m.Format.IOTimeout, SanlockWatchdogTimeout: v.SanlockTimeout()}
	m.Join = lease.JoinOptions{HostID: v.HostID(), HostName: cmp.Or(v.Text("host-name"), defaultHostName(m.Mountpoint)), FenceTimeout: m.Format.FenceTimeout}
	if m.Format.Format == lease.Sanlock {
		m.Format.FenceTimeout = 0 // it is this host's own, and that format records none
	}
	m.log = readLogFlags(&v)
	if m.UUID != "" && !regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`).MatchString(m.UUID) {
		v.Refuse("uuid", "the UUID that init printed")
	}
	if m.metrics != "" && !scrape.IsAddress(m.metrics) {
		v.Refuse("metrics", "HOST:PORT with a port from 0 to 65535, or the absolute path of a socket, of at most 107 bytes")
	}
	return m, cmp.Or(v.Err, storage.CheckPathLimits(m.paths()), m.checkCombination(c))
}

func readLogFlags(v *flags.Values) logs.Options {
	o := logs.Options{File: v.Text("log-file"), Syslog: !v.Bool("foreground"), JSON: v.String("log-format") == "json"}
	if !o.JSON && v.String("log-format") != "text" {
		v.Refuse("log-format", "text or json")
	}
	if o.Level.UnmarshalText([]byte(v.String("log-level"))) != nil {
		v.Refuse("log-level", "debug, info, warn or error")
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

func (m *mountFlags) checkCombination(c *cli.Context) error {
	for _, flag := range []string{"format", "hosts", "resources"} {
		if c.IsSet(flag) && m.Create == "" && !slices.ContainsFunc(m.Sources.Paths, storage.IsDirectory) {
			return exit.Usage(fmt.Sprintf("--%s goes with --create, or with a directory for mkdir; an existing lockspace keeps what init gave it", flag))
		}
	}
	switch {
	case m.Create != "" && m.Options.ReadOnly:
		return exit.Usage("--create writes, and --read-only does not; choose one")
	case m.server.Watchdog != "" && m.Options.ReadOnly:
		return exit.Usage("--watchdog protects holders, and --read-only has none; choose one")
	case m.HostIDSet && m.Options.ReadOnly:
		return exit.Usage("--host-id joins, and --read-only does not; choose one")
	case m.Create != "" && m.hasAreas():
		return exit.Usage("--create makes storage, and -s and -r name areas that exist; choose one")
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

// readAreas reads -s and -r.
func readAreas(c *cli.Context) (storage.Request, error) {
	a := storage.Request{HostIDs: map[string]int{}}
	for _, text := range c.StringSlice("s") {
		s, err := direct.ParseLockspace(text)
		if err != nil {
			return a, fmt.Errorf("-s: %w", err)
		}
		if s.Name == "" {
			return a, exit.Usage(fmt.Sprintf("-s %s has no name; write name:host_id:path:offset", text))
		}
		a.Sources.Lockspaces = append(a.Sources.Lockspaces, lease.LockspaceAt{Name: s.Name, Place: lease.Place(s.Place)})
		a.HostIDs[s.Name] = s.HostID
	}
	for _, text := range c.StringSlice("r") {
		r, err := direct.ParseResource(text)
		if err != nil {
			return a, fmt.Errorf("-r: %w", err)
		}
		if r.Shared || r.HasLver {
			return a, exit.Usage(fmt.Sprintf("-r %s ends in a mode or an lver, which belong to one acquisition; leave that out", text))
		}
		at := lease.ResourceAt{Lockspace: r.Lockspace, Name: r.Name}
		for _, disk := range r.Disks {
			at.Disks = append(at.Disks, lease.Place(disk))
		}
		a.Sources.Resources = append(a.Sources.Resources, at)
	}
	return a, nil
}
