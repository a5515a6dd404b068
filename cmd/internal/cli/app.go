// Package cli is the leasefs command: its flags, messages and exit statuses.
package cli

import (
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/job"
	"github.com/urfave/cli/v2"
)

const release = "0.1.0"

// Main runs the command line, and returns the exit status.
func Main(args []string) int {
	err := dispatch(args)
	if err != nil && err.Error() != "" {
		say(err.Error())
	}
	return exitStatus(err)
}

func dispatch(args []string) (err error) {
	if job.IsHelper(args) {
		return job.Help(args)
	}
	app := App()
	switch {
	case isHelperCall(app, args):
		args, err = fromHelperCall(app.Command("mount"), args)
	case len(args) > 1 && args[1] == "run":
		args, err = runFlagsFirst(app.Command("run"), args)
	default:
		args, err = flagsFirst(app, args)
	}
	if err != nil {
		return err
	}
	return app.Run(args)
}

// App defines the commands. The man pages and completions are made from it too.
func App() *cli.App {
	app := &cli.App{
		Name:     "leasefs",
		HelpName: "leasefs",
		Usage:    "leases on shared storage, as files",
		Version:  version(),
		Description: `Examples:
  leasefs init /dev/mapper/shared jobs            # once, on any host
  leasefs mount /dev/mapper/shared /mnt/leases    # on every host
  flock -n /mnt/leases/jobs/backup ./backup.sh    # runs on one host at a time
  cat /mnt/leases/jobs/backup                     # who has it?`,
		Commands:       []*cli.Command{initCommand(), mountCommand(), umountCommand(), runCommand(), statusCommand(), checkCommand(), requestCommand(), directCommand()},
		OnUsageError:   onUsageError,
		ExitErrHandler: func(*cli.Context, error) {},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return usage(fmt.Sprintf("unknown command %q; see leasefs --help", c.Args().First()))
			}
			var names []string
			for _, command := range c.App.VisibleCommands() {
				names = append(names, command.Name)
			}
			return usage(fmt.Sprintf("name a command: %s; see leasefs --help", strings.Join(names, ", ")))
		},
	}
	for _, command := range app.Commands {
		command.OnUsageError, command.HideHelpCommand = onUsageError, true
	}
	return app
}

// say tells the user something that is not the command's result.
func say(message string) { fmt.Fprintln(os.Stderr, "leasefs:", message) }

func onUsageError(c *cli.Context, err error, _ bool) error {
	return usage(fmt.Sprintf("%v; see %s --help", err, c.Command.HelpName))
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				return fmt.Sprintf("%s (%.12s)", release, s.Value)
			}
		}
	}
	return release
}

// flagsFirst moves a command's flags ahead of its operands, where the parser
// looks for them.
func flagsFirst(app *cli.App, args []string) ([]string, error) {
	if len(args) < 2 || app.Command(args[1]) == nil || app.Command(args[1]).SkipFlagParsing {
		return args, nil
	}
	command := app.Command(args[1])
	flags, operands := slices.Clone(args[:2]), []string{"--"}
	for rest := args[2:]; len(rest) > 0; rest = rest[1:] {
		switch arg := rest[0]; {
		case arg == "--":
			return slices.Concat(flags, operands, rest[1:]), nil
		case arg == "--help" || arg == "-h":
			return []string{args[0], args[1], arg}, nil
		case len(arg) < 2 || arg[0] != '-':
			operands = append(operands, arg)
		case !takesValue(command, strings.TrimLeft(arg, "-")):
			flags = append(flags, arg)
		case len(rest) == 1:
			return nil, usage(arg + " needs a value")
		default:
			flags, rest = append(flags, arg, rest[1]), rest[1:]
		}
	}
	return append(flags, operands...), nil
}

func findFlag(command *cli.Command, name string) cli.Flag {
	for _, f := range command.Flags {
		if slices.Contains(f.Names(), name) {
			return f
		}
	}
	return nil
}

func takesValue(command *cli.Command, name string) bool {
	f := findFlag(command, name)
	_, isSwitch := f.(*cli.BoolFlag)
	return f != nil && !isSwitch
}
