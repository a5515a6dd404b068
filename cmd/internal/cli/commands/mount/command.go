// Package mount is "leasefs mount", and the same under the name that mount(8) calls.
package mount

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/leasefs/leasefs/cmd/internal/daemon"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/logs"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/cmd/internal/scrape"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

func Command() *cli.Command {
	return &cli.Command{
		Name:      "mount",
		Usage:     "join lockspaces and show their leases as files",
		UsageText: "leasefs mount [options] [STORAGE...] MOUNTPOINT",
		Description: `STORAGE is a block device, a file or a directory, and is searched for lockspaces and
resources. For a lockspace on several disks, name them all, in any order; a minority may be
missing. Returns once leases can be taken: at once, or in sanlock's format after twice the I/O timeout.

Examples:
  leasefs mount /dev/mapper/shared /mnt/leases
  leasefs mount /dev/mapper/a /dev/mapper/b /dev/mapper/c /mnt/leases
  leasefs mount --create jobs leases.img mnt
  leasefs mount --read-only /dev/mapper/vg-lvmlock /var/lib/libvirt/sanlock /mnt/look
  leasefs mount -s demo:3:/dev/sda:0 -r demo:db:/dev/sdb:0:/dev/sdc:0:/dev/sdd:0 /mnt/leases`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "create", Usage: "first make the storage files, lockspace `NAME` and the mountpoint, where missing"},
			&cli.StringFlag{Name: "format", Usage: "the `FORMAT` of what --create or mkdir makes: native or sanlock", DefaultText: "native, or sanlock with --sanlock-watchdog-timeout"},
			&cli.StringFlag{Name: "resources", Usage: "make room for `N` resources in what --create or mkdir makes", DefaultText: "16000, or what fits"},
			&cli.StringFlag{Name: "hosts", Usage: "allow host IDs up to `N` in what --create or mkdir makes", DefaultText: "64"},
			&cli.StringSliceFlag{Name: "s", Usage: "also serve the `LOCKSPACE` name:host_id:path:offset; may be repeated", KeepSpace: true},
			&cli.StringSliceFlag{Name: "r", Usage: "also serve the `RESOURCE` lockspace:name:path:offset, with up to three more :path:offset; may be repeated", KeepSpace: true},
			&cli.StringFlag{Name: "uuid", Usage: "refuse any lockspace but the one with this `UUID`"},
			&cli.StringFlag{Name: "host-id", Usage: "join as host `N`", DefaultText: "a free one"},
			&cli.StringFlag{Name: "host-name", Usage: "the `NAME` that other hosts see", DefaultText: "this machine's, and a digest"},
			&cli.StringFlag{Name: "ttl", Usage: "if this host dies, its leases move after `TIME`, which is 8T + W; 2 s to 35 min", DefaultText: "the lockspace's"},
			&cli.StringFlag{Name: "io-timeout", Usage: "the limit `T` on one I/O, 0.1 to 255 s; leases are lost after 8T without renewal", DefaultText: "the lockspace's"},
			&cli.StringFlag{Name: "fence-timeout", Usage: "the time `W` to stop holders of a lost lease, 0.5 to 60 s", DefaultText: "the lockspace's, or 60s"},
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

func runMount(c *cli.Context, source string) error {
	m, err := readMountFlags(c)
	if err != nil {
		return err
	}
	m.server.Source = source
	if daemon.InBackground() {
		daemon.Adopt()
	} else if !m.foreground {
		status, err := daemon.Start()
		return cmp.Or(err, exit.Silently(status))
	}
	// A reader of our output that goes away must not take the daemon with it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(c.Context, daemon.StopSignals()...)
	defer stop()

	log, err := logs.Open(m.log)
	if err != nil {
		return err
	}
	defer log.Close()
	err = m.serve(ctx, log)
	if err != nil && !m.log.ToStderr() {
		log.Error("stopped", "error", err)
	}
	return err
}

func (m *mountFlags) serve(ctx context.Context, log *logs.Log) error {
	pidFile, err := daemon.PreparePIDFile(m.pidFile)
	if err != nil {
		return err
	}
	defer pidFile.Remove()
	var scrapes net.Listener
	if m.metrics != "" {
		if scrapes, err = scrape.Listen(m.metrics); err != nil {
			return fmt.Errorf("--metrics: %w; choose another address", err)
		}
		defer scrapes.Close()
	}
	var mounted atomic.Bool
	m.Join.Progress = m.progress(log.Logger, &mounted)
	m.Sources.Report, m.server.Logger, m.server.GuardLog = m.Join.Progress, log.Logger, logs.ForGuards(m.log)
	server, opened, err := m.Mount(ctx, m.server)
	mounted.Store(true)
	if err != nil {
		return err
	}
	defer opened.Close()
	if scrapes != nil {
		log.Info("serving metrics", "address", scrapes.Addr().String())
		go scrape.Serve(scrapes, server.Metrics)
	}
	defer context.AfterFunc(ctx, func() {
		server.Stop()
		daemon.NotifyStopping("stopping any holders, and leaving")
	})()
	go daemon.FitRuntime(ctx)
	if err = pidFile.Publish(); err == nil {
		log.Info("mounted", "mountpoint", m.Mountpoint)
		err = cmp.Or(daemon.Ready(log.File), daemon.NotifyReady("mounted on "+m.Mountpoint))
	}
	if err != nil {
		server.Stop()
	}
	if err := cmp.Or(err, server.Wait()); err != nil {
		return err
	}
	log.Info("unmounted", "mountpoint", m.Mountpoint)
	return nil
}

// progress tells of a wait in the log, and also to whoever waits for the mount.
// Later, stderr may be the log's file, and systemd would show a wait that is over.
func (m *mountFlags) progress(log *slog.Logger, mounted *atomic.Bool) func(string) {
	watched := !m.log.ToStderr() && term.IsTerminal(syscall.Stderr)
	return func(message string) {
		log.Info(message)
		if mounted.Load() {
			return
		}
		daemon.NotifyStatus(message)
		if watched {
			plain.Say(message)
		}
	}
}
