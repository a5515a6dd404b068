package commands

import (
	"syscall"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/cli/flags"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/lease"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

// waitingFlags are those of the commands that wait for a lease.
func waitingFlags() []cli.Flag {
	return []cli.Flag{
		&cli.BoolFlag{Name: "nonblock", Aliases: []string{"n", "nb"}, Usage: "fail rather than wait for a holder", DisableDefaultText: true},
		&cli.StringFlag{Name: "wait", Aliases: []string{"w", "timeout"}, Usage: "fail after waiting for `TIME`, such as 0.5, 5s or 2m"},
		&cli.StringFlag{Name: "conflict-exit-code", Aliases: []string{"E"}, Usage: "the exit `STATUS` when it gets no lease for that", DefaultText: "1"},
		&cli.StringFlag{Name: "note", Usage: "show `TEXT`, of up to 128 bytes, to other hosts"},
		&cli.StringFlag{Name: "slots", Usage: "be one of at most `N` holders over all hosts, up to 255"},
	}
}

type waiting struct {
	terms      lease.AcquireOptions
	limit      *time.Duration // nil for none
	heldStatus int
}

func readWaiting(v *flags.Values) waiting {
	w := waiting{terms: lease.AcquireOptions{Note: v.Text("note"), Slots: v.Number("slots", 1, lease.MaxSlots)}, heldStatus: exit.InUse}
	if v.IsSet("wait") {
		w.limit = new(v.Duration("wait"))
	}
	if v.Bool("nonblock") {
		w.limit = new(time.Duration)
	}
	if v.IsSet("conflict-exit-code") {
		w.heldStatus = v.Number("conflict-exit-code", 0, 255)
	}
	return w
}

// exitHeld says why only on a terminal, since cron would mail every word.
func exitHeld(status int, err error) error {
	if term.IsTerminal(syscall.Stderr) {
		return exit.With(status, err.Error())
	}
	return exit.Silently(status)
}
