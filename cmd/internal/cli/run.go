package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/job"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

func runCommand() *cli.Command {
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
			&cli.BoolFlag{Name: "exclusive", Aliases: []string{"x"}, Usage: "take the lease exclusively, which is the default", DisableDefaultText: true},
			&cli.StringFlag{Name: "hold-at-least", Usage: "keep the lease for `TIME` even if the job ends sooner"},
			&cli.StringFlag{Name: "on-lost", Usage: "have sh run `LINE` when the lease is lost, with FILE as $1 and the cause as $2"},
		},
		Action: runJob,
	}
}

// runFlagsFirst is flagsFirst for run, whose flags end where the command begins.
// They may be joined as flock's may: -nE0.
func runFlagsFirst(command *cli.Command, args []string) ([]string, error) {
	flags, operands := []string{args[0], args[1]}, []string{"--"}
	rest, ended := args[2:], false
	for ; len(rest) > 0; rest = rest[1:] {
		arg := rest[0]
		switch isFlag := len(arg) > 1 && arg[0] == '-' && !ended; {
		case arg == "--" && len(operands) == 1 && !ended:
			ended = true
		case arg == "--" && len(operands) == 2:
			return append(append(flags, operands...), rest[1:]...), nil
		case !isFlag && len(operands) == 2:
			return append(append(flags, operands...), rest...), nil
		case !isFlag:
			operands = append(operands, arg)
		case arg == "--help" || arg == "-h":
			return []string{args[0], args[1], arg}, nil
		case arg == "-c" || arg == "--command":
			return nil, usage(fmt.Sprintf("run has no %s; write: leasefs run FILE sh -c 'LINE'", arg))
		default:
			flags = append(flags, splitLetters(command, arg)...)
			if last := flags[len(flags)-1]; !takesValue(command, strings.TrimLeft(last, "-")) {
				continue
			} else if len(rest) == 1 {
				return nil, usage(last + " needs a value")
			}
			flags, rest = append(flags, rest[1]), rest[1:]
		}
	}
	return append(flags, operands...), nil
}

// splitLetters returns anything but a run of the command's one-letter flags as it is.
func splitLetters(command *cli.Command, arg string) (flags []string) {
	if name, _, _ := strings.Cut(arg[1:], "="); findFlag(command, name) != nil {
		return []string{arg}
	}
	for i := 1; i < len(arg); i++ {
		switch letter := arg[i : i+1]; {
		case findFlag(command, letter) == nil:
			return []string{arg}
		case takesValue(command, letter) && i+1 < len(arg):
			return append(flags, "-"+letter+"="+arg[i+1:])
		default:
			flags = append(flags, "-"+letter)
		}
	}
	return flags
}

func readRunFlags(c *cli.Context) (o job.Options, heldStatus int, err error) {
	if c.NArg() < 2 || c.Args().First() == "" {
		return o, 0, usage("run takes FILE and COMMAND, as in: leasefs run /mnt/leases/jobs/backup ./backup.sh")
	}
	if c.Bool("shared") && c.Bool("exclusive") {
		return o, 0, usage("-s takes the lease shared, and -x exclusively; choose one")
	}
	v := values{Context: c}
	o = job.Options{
		File: c.Args().First(), Command: c.Args().Tail(), Shared: c.Bool("shared"),
		HoldAtLeast: v.duration("hold-at-least"), OnLost: v.text("on-lost"),
	}
	if c.IsSet("wait") {
		o.Wait = new(v.duration("wait"))
	}
	if c.Bool("nonblock") {
		o.Wait = new(time.Duration)
	}
	if heldStatus = exitInUse; c.IsSet("conflict-exit-code") {
		heldStatus = v.number("conflict-exit-code", 0, 255)
	}
	if term.IsTerminal(syscall.Stderr) {
		o.Progress = say
	}
	return o, heldStatus, v.err
}

func runJob(c *cli.Context) error {
	o, heldStatus, err := readRunFlags(c)
	if err != nil {
		return err
	}
	status, err := job.Run(o)
	switch {
	case errors.Is(err, job.ErrHeld) && o.Progress == nil:
		return exitWith(heldStatus) // cron would mail every word
	case errors.Is(err, job.ErrHeld):
		return failure{heldStatus, err.Error()}
	case errors.Is(err, job.ErrLost):
		return failure{exitLost, err.Error()}
	case errors.Is(err, job.ErrCannotStart) && (errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist)):
		return failure{exitNoCommand, err.Error()}
	case errors.Is(err, job.ErrCannotStart):
		return failure{exitCannotRun, err.Error()}
	case err != nil:
		return err
	case !status.Signaled():
		return exitWith(status.ExitStatus())
	}
	// A shell ends its script on Ctrl-C only if its child died of that.
	if status.Signal() == syscall.SIGINT && !signal.Ignored(syscall.SIGINT) && syscall.Kill(os.Getpid(), syscall.SIGINT) == nil {
		time.Sleep(time.Second)
	}
	return exitWith(exitSignal + int(status.Signal()))
}
