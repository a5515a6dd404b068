package commands

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/cli/flags"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/cmd/internal/status"
	"github.com/leasefs/leasefs/cmd/internal/storage"
	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

const watchInterval = time.Second

func Status() *cli.Command {
	return &cli.Command{
		Name:      "status",
		Usage:     "show disks, hosts, holders and waiters",
		UsageText: "leasefs status [options] PATH...",
		Description: `PATH is a mountpoint, a lockspace, a directory or a resource on a mount, or else storage, which
is read without joining. On storage it first watches the hosts, since only a renewal shows that one lives.

Examples:
  leasefs status /mnt/leases
  leasefs status --watch /mnt/leases/jobs/backup
  leasefs status --json /dev/mapper/shared`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "json", Usage: "print one line of JSON for each look", DisableDefaultText: true},
			&cli.BoolFlag{Name: "watch", Usage: "look again every second, until interrupted", DisableDefaultText: true},
			&cli.StringFlag{Name: "wait", Usage: "on storage, watch silent hosts for up to `TIME`; it takes 8T + W to see one dead", DefaultText: "3T, or 0 with --watch"},
			&cli.StringFlag{Name: "sanlock-watchdog-timeout", Usage: "on storage, the `W` of sanlock hosts", DefaultText: "60s"},
		},
		Action: runStatus,
	}
}

func runStatus(c *cli.Context) error {
	paths := c.Args().Slice()
	if err := storage.CheckPaths(paths, "status takes a mount or storage, as in: leasefs status /mnt/leases"); err != nil {
		return err
	}
	v := flags.Values{Context: c}
	wait, options := v.Seconds("wait", 0, 86400), lease.Options{ReadOnly: true, SanlockWatchdogTimeout: v.SanlockTimeout()}
	if v.Err != nil {
		return v.Err
	}
	for _, l := range storage.Locate(paths) {
		switch {
		case len(paths) > 1 && l.Mountpoint != "":
			return exit.Usage(fmt.Sprintf("%s is on a mount; give one such PATH, or only storage", plain.Text(l.Path)))
		case len(paths) > 1: // a minority of a lockspace's disks may be away
		case daemonDied(l.Err):
			return errDaemonDied(l.Path)
		case l.Err != nil:
			return storage.ExplainMissing(l.Err, paths)
		case l.Mountpoint != "":
			return show(c, func() (status.Report, error) { return statusOfMount(l.Mountpoint, l.Within) })
		}
	}
	found, err := lease.Discover(c.Context, lease.Sources{Paths: paths, Report: plain.Say}, options)
	if err != nil {
		return storage.ExplainMissing(err, paths)
	}
	defer found.Close()
	if len(found.Lockspaces()) == 0 {
		return fmt.Errorf("%s: %w, and not a leasefs mount; check that it is mounted, or try leasefs check", plain.Text(found.String()), lease.ErrNotLockspace)
	}
	if c.Bool("watch") {
		go found.Watch(c.Context, func() {})
	} else if !c.IsSet("wait") {
		wait = -1
	}
	status.Settle(c.Context, found, wait, func(limit time.Duration) {
		if term.IsTerminal(syscall.Stderr) {
			plain.Say(fmt.Sprintf("watching for up to %v to see which hosts renew", limit))
		}
	})
	return show(c, func() (status.Report, error) { return status.OfStorage(found), nil })
}

func statusOfMount(mountpoint, within string) (status.Report, error) {
	if now, _, _ := fs.Locate(mountpoint); now != mountpoint {
		return status.Report{}, fmt.Errorf("%s has been unmounted", plain.Text(mountpoint))
	}
	report, err := status.OfMount(mountpoint, within)
	switch {
	case daemonDied(err):
		err = errDaemonDied(mountpoint)
	case errors.Is(err, os.ErrNotExist):
		err = exit.Usage(fmt.Sprintf("%v; leasefs status %s shows what there is", err, mountpoint))
	}
	return report, err
}

func daemonDied(err error) bool {
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED)
}

func errDaemonDied(path string) error {
	return fmt.Errorf("the daemon of %s has died; run the same mount command again, or give status the storage", plain.Text(path))
}

func show(c *cli.Context, look func() (status.Report, error)) error {
	terminal := term.IsTerminal(syscall.Stdout) && os.Getenv("TERM") != "dumb"
	for ; ; time.Sleep(watchInterval) {
		report, err := look()
		if err != nil {
			return err
		}
		if c.Bool("json") {
			err = json.NewEncoder(os.Stdout).Encode(report)
		} else {
			_, err = fmt.Print(watchHeading(c.Bool("watch"), terminal), report.Text(terminal && os.Getenv("NO_COLOR") == ""))
		}
		if err != nil || !c.Bool("watch") {
			return err
		}
	}
}

func watchHeading(watching, terminal bool) string {
	const clearScreen = "\x1b[H\x1b[2J"
	switch now := time.Now().Format(time.DateTime); {
	case !watching:
		return ""
	case terminal:
		return clearScreen + now + "\n"
	default:
		return "\n" + now + "\n"
	}
}
