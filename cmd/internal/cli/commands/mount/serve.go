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
	go daemon.FitProcs(ctx)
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
