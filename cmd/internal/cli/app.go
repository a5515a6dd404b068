// Package cli is the leasefs command: its flags, messages and exit statuses.
package cli

import (
	"fmt"
	"os"
	"runtime/debug"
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
