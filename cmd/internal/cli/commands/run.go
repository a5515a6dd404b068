package commands

import (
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
If the lease is lost, the whole job is stopped and the status is 75.

Examples:
  leasefs run /mnt/leases/jobs/leader ./server --port 80
  leasefs run -n -E 0 --hold-at-least 1m /mnt/leases/jobs/backup ./backup.sh
  leasefs run -s -w 30 /mnt/leases/jobs/data ./report.sh`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "nonblock", Aliases: []string{"n", "nb"}, Usage: "fail rather than wait for a holder", DisableDefaultText: true},
			&cli.StringFlag{Name: "wait", Aliases: []string{"w", "timeout"}, Usage: "fail after waiting for `TIME`, such as 0.5, 5s or 2m"},
			&cli.StringFlag{Name: "conflict-exit-code", Aliases: []string{"E"}, Usage: "the exit `STATUS` when -n or -w fails", DefaultText: "1"},
			&cli.BoolFlag{Name: "shared", Aliases: []string{"s"}, Usage: "take the lease shared; there is no token then", DisableDefaultText: true},
			&cli.BoolFlag{Name: "exclusive", Aliases: []string{"x", "e"}, Usage: "take the lease exclusively, which is the default", DisableDefaultText: true},
			&cli.StringFlag{Name: "hold-at-least", Usage: "keep the lease for `TIME` even if the job ends sooner"},
			&cli.StringFlag{Name: "on-lost", Usage: "have sh run `LINE` when the lease is lost, with FILE as $1 and the cause as $2"},
		},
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
	if c.IsSet("wait") {
		o.Wait = new(v.Duration("wait"))
	}
	if c.Bool("nonblock") {
		o.Wait = new(time.Duration)
	}
	if heldStatus = exit.InUse; c.IsSet("conflict-exit-code") {
		heldStatus = v.Number("conflict-exit-code", 0, 255)
	}
	if term.IsTerminal(syscall.Stderr) {
		o.Progress = plain.Say
	}
	return o, heldStatus, v.Err
}

func runJob(c *cli.Context) error {
	o, heldStatus, err := readRunFlags(c)
	if err != nil {
		return err
	}
	status, err := job.Run(o)
	switch {
	case errors.Is(err, job.ErrHeld) && o.Progress == nil:
		return exit.Silently(heldStatus) // cron would mail every word
	case errors.Is(err, job.ErrHeld):
		return exit.With(heldStatus, err.Error())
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
