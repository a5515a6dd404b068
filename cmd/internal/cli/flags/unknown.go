package flags

import (
	"fmt"
	"slices"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/urfave/cli/v2"
)

// habits are options of flock(1), mount(8) and umount(8) that leasefs lacks, and what to do instead.
var habits = []struct {
	command string
	names   []string
	cure    string
}{
	{"run", []string{"c", "command"}, "write: leasefs run FILE sh -c 'LINE'"},
	{"run", []string{"o", "close"}, "leave it out: run keeps the lease until all that the command started has ended"},
	{"run", []string{"F", "no-fork"}, "leave it out: run has to stay, to stop the job if the lease is lost"},
	{"run", []string{"u", "unlock"}, "the lease is released when the job ends"},
	{"mount", []string{"o", "options"}, "write each option by itself, as in --read-only --host-id 3"},
	{"umount", []string{"l", "lazy"}, "wait for the holders, or stop them with --force"},
}

// errUnknownOption spells the option as it was typed.
func errUnknownOption(command *cli.Command, arg string) error {
	name := flagName(arg)
	for _, h := range habits {
		if h.command == command.Name && slices.Contains(h.names, name) {
			return exit.Usage(fmt.Sprintf("unknown option %s; %s", arg, h.cure))
		}
	}
	var longer []string
	for _, f := range command.Flags {
		if full := f.Names()[0]; name != "" && strings.HasPrefix(full, name) {
			longer = append(longer, "--"+full)
		}
	}
	if len(longer) > 0 {
		return exit.Usage(fmt.Sprintf("unknown option %s; did you mean %s?", arg, strings.Join(longer, " or ")))
	}
	return exit.Usage(fmt.Sprintf("unknown option %s; see leasefs %s --help", arg, command.Name))
}

func OnUsageError(c *cli.Context, err error, _ bool) error {
	problem := err.Error()
	// The parser gives every name one dash, whatever was typed.
	if name, ok := strings.CutPrefix(problem, "flag provided but not defined: -"); ok {
		problem = "unknown option " + "--"[:min(len(name), 2)] + name
	}
	return exit.Usage(fmt.Sprintf("%s; see %s --help", problem, c.Command.HelpName))
}
