// Package cli lists the commands of leasefs, and hands a command line to one of them.
package cli

import (
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/cli/commands"
	"github.com/leasefs/leasefs/cmd/internal/cli/commands/mount"
	"github.com/leasefs/leasefs/cmd/internal/cli/flags"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/job"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/urfave/cli/v2"
)

const release = "0.1.0"

// Main runs the command line, and returns the exit status.
func Main(args []string) int {
	err := dispatch(args)
	if err != nil && err.Error() != "" {
		plain.Say(exit.OneLine(err))
	}
	return exit.Status(err)
}

func dispatch(args []string) (err error) {
	if job.IsHelper(args) {
		return job.RunHelper(args)
	}
	app := App()
	if mount.IsHelperCall(app, args) {
		args, err = mount.FromHelperCall(app.Command("mount"), args)
	} else {
		args, err = flags.First(app, args)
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
		Commands: []*cli.Command{
			commands.Init(), mount.Command(), commands.Umount(), commands.Run(), commands.Pin(), commands.Unpin(),
			commands.Status(), commands.Watch(), commands.History(), commands.Check(),
			commands.Request(), commands.Forget(), commands.Replace(), commands.Convert(), commands.Direct(),
		},
		OnUsageError:   flags.OnUsageError,
		ExitErrHandler: func(*cli.Context, error) {},
		Action:         noSuchCommand,

		DisableSliceFlagSeparator: true, // a path may have a comma
	}
	for _, command := range app.Commands {
		command.OnUsageError, command.HideHelpCommand = flags.OnUsageError, true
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
	return exit.Usage(fmt.Sprintf("%s %s; see leasefs --help", problem, strings.Join(names, ", ")))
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
