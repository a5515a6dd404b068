package commands

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/cli/flags"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/job"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/lease"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

func Run() *cli.Command {
	return &cli.Command{
		Name:      "run",
		Usage:     "run a command under a lease",
		UsageText: "leasefs run [options] FILE [--] COMMAND [ARGUMENT...]",
		Description: `Waits for the lease, runs the command with LEASEFS_TOKEN set, and keeps the lease until
every process that the command started has ended. Passes on signals and the exit status.
If the lease is lost, the whole job is stopped and the status is 75. Each write to the
descriptor LEASEFS_FD replaces the note.

Examples:
  leasefs run /mnt/leases/jobs/leader ./server --port 80
  leasefs run --once-per 1d -E 0 /mnt/leases/jobs/backup ./backup.sh
  leasefs run --slots 2 /mnt/leases/jobs/builds make
  leasefs run -s -w 30 /mnt/leases/jobs/data ./report.sh`,
		Flags: append(waitingFlags(),
			&cli.BoolFlag{Name: "shared", Aliases: []string{"s"}, Usage: "take the lease shared; there is no token then", DisableDefaultText: true},
			&cli.BoolFlag{Name: "exclusive", Aliases: []string{"x", "e"}, Usage: "take the lease exclusively, which is the default", DisableDefaultText: true},
			&cli.StringFlag{Name: "once-per", Usage: "fail, without waiting, if any host has run it in this `PERIOD`, such as 10m, 1d or 1w"},
			&cli.BoolFlag{Name: "retry-failed", Usage: "with --once-per, count only a run that has exited with 0", DisableDefaultText: true},
			&cli.StringFlag{Name: "hold-at-least", Usage: "keep the lease for `TIME` even if the job ends sooner"},
			&cli.StringFlag{Name: "on-lost", Usage: "have sh run `LINE` when the lease is lost, with FILE as $1 and the cause as $2"},
		),
		Action: runJob,
	}
}

func readRunFlags(c *cli.Context) (o job.Options, heldStatus int, err error) {
	if c.NArg() < 2 || c.Args().First() == "" {
		return o, 0, exit.Usage("run takes FILE and COMMAND, as in: leasefs run /mnt/leases/jobs/backup ./backup.sh")
	}
	if c.Bool("shared") && c.Bool("exclusive") {
		return o, 0, exit.Usage("-s takes the lease shared, and -x exclusively; choose one")
	}
	v := flags.Values{Context: c}
	o = job.Options{
		File: c.Args().First(), Command: c.Args().Tail(), Shared: c.Bool("shared"),
		HoldAtLeast: v.Duration("hold-at-least"), OnLost: v.Text("on-lost"),
	}
	w := readWaiting(&v)
	o.Terms, o.Wait, heldStatus = w.terms, w.limit, w.heldStatus
	if o.Terms.OncePer, o.Terms.RetryFailed, o.Terms.Shared = v.Period("once-per"), c.Bool("retry-failed"), o.Shared; o.Terms.OncePer != 0 {
		o.Wait = cmp.Or(o.Wait, new(time.Duration))
	}
	if term.IsTerminal(syscall.Stderr) {
		o.Progress = plain.Say
	}
	return o, heldStatus, cmp.Or(v.Err, o.Terms.Check(lease.Info{Format: lease.Native}))
}

func runJob(c *cli.Context) error {
	o, heldStatus, err := readRunFlags(c)
	if err != nil {
		return err
	}
	status, err := job.Run(o)
	switch {
	case errors.Is(err, job.ErrHeld), errors.Is(err, lease.ErrNotDue):
		return exitHeld(heldStatus, err)
	case errors.Is(err, job.ErrLost):
		return exit.With(exit.Lost, err.Error())
	case errors.Is(err, job.ErrCannotStart) && (errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist)):
		return exit.With(exit.NoCommand, err.Error())
	case errors.Is(err, job.ErrCannotStart):
		return exit.With(exit.CannotRun, err.Error())
	case err != nil:
		return err
	case !status.Signaled():
		return exit.Silently(status.ExitStatus())
	}
	// A shell ends its script on Ctrl-C only if its child died of that.
	if status.Signal() == syscall.SIGINT && !signal.Ignored(syscall.SIGINT) && syscall.Kill(os.Getpid(), syscall.SIGINT) == nil {
		time.Sleep(time.Second)
	}
	return exit.Silently(exit.Signal + int(status.Signal()))
}
