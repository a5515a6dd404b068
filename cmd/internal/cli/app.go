// Package cli is the leasefs command: its flags, messages and exit statuses.
package cli

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/job"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/urfave/cli/v2"
)

const release = "0.1.0"

// Main runs the command line, and returns the exit status.
func Main(args []string) int {
	err := dispatch(args)
	if err != nil && err.Error() != "" {
		say(oneLine(err))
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
		Commands:       []*cli.Command{initCommand(), mountCommand(), umountCommand(), runCommand(), statusCommand(), checkCommand(), requestCommand(), forgetCommand(), directCommand()},
		OnUsageError:   onUsageError,
		ExitErrHandler: func(*cli.Context, error) {},
		Action:         noSuchCommand,
	}
	for _, command := range app.Commands {
		command.OnUsageError, command.HideHelpCommand = onUsageError, true
	}
	return app
}

func noSuchCommand(c *cli.Context) error {
	var names []string
	for _, command := range c.App.VisibleCommands() {
		names = append(names, command.Name)
	}
	problem := "name a command:"
	if c.Args().Present() {
		problem = fmt.Sprintf("unknown command %q; the commands are", c.Args().First())
	}
	return usage(fmt.Sprintf("%s %s; see leasefs --help", problem, strings.Join(names, ", ")))
}

// say tells the user something that is not the command's result. Any path in it
// may have come from a directory that others write.
func say(message string) { fmt.Fprintln(os.Stderr, "leasefs:", plain.Message(message)) }

// oneLine undoes the line breaks of errors.Join, so that only those in names are left to escape.
func oneLine(err error) string {
	text := err.Error()
	var joined interface{ Unwrap() []error }
	if errors.As(err, &joined) {
		for _, part := range joined.Unwrap() {
			text = strings.Replace(text, part.Error()+"\n", part.Error()+"; ", 1)
		}
	}
	return text
}

func onUsageError(c *cli.Context, err error, _ bool) error {
	problem := err.Error()
	// The parser gives every name one dash, whatever was typed.
	if name, ok := strings.CutPrefix(problem, "flag provided but not defined: -"); ok {
		problem = "unknown option " + "--"[:min(len(name), 2)] + name
	}
	return usage(fmt.Sprintf("%s; see %s --help", problem, c.Command.HelpName))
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
