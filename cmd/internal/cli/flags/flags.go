// Package flags reads a command line: flags in any order, their values, and the
// message for one that is wrong.
package flags

import (
	"fmt"
	"slices"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/urfave/cli/v2"
)

func flagName(arg string) string {
	name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
	return name
}

func Find(command *cli.Command, name string) cli.Flag {
	for _, f := range command.Flags {
		if slices.Contains(f.Names(), name) {
			return f
		}
	}
	return nil
}

func TakesValue(command *cli.Command, name string) bool {
	f := Find(command, name)
	_, isSwitch := f.(*cli.BoolFlag)
	return f != nil && !isSwitch
}

// First moves a command's flags ahead of its operands, where the parser looks
// for them. Those of run end where its command begins.
func First(app *cli.App, args []string) ([]string, error) {
	if len(args) < 2 || app.Command(args[1]) == nil || app.Command(args[1]).SkipFlagParsing {
		return args, nil
	}
	command, isRun := app.Command(args[1]), args[1] == "run"
	flags, operands := slices.Clone(args[:2]), []string{"--"}
	for rest := args[2:]; len(rest) > 0; rest = rest[1:] {
		switch arg := rest[0]; {
		case arg == "--" && isRun && len(operands) == 1 && len(rest) > 2 && rest[2] == "--":
			return slices.Concat(flags, rest[:2], rest[3:]), nil // -- FILE -- COMMAND
		case arg == "--":
			return slices.Concat(flags, operands, rest[1:]), nil
		case arg == "--help" || arg == "-h":
			return []string{args[0], args[1], arg}, nil
		case len(arg) < 2 || arg[0] != '-':
			if isRun && len(operands) == 2 {
				return slices.Concat(flags, operands, rest), nil
			}
			operands = append(operands, arg)
			continue
		case Find(command, flagName(arg)) != nil:
			flags = append(flags, arg)
		case !isRun:
			return nil, errUnknownOption(command, arg)
		default:
			split, err := splitLetters(command, arg)
			if err != nil {
				return nil, err
			}
			flags = append(flags, split...)
		}
		if last := flags[len(flags)-1]; TakesValue(command, strings.TrimLeft(last, "-")) {
			if len(rest) == 1 {
				return nil, exit.Usage(last + " needs a value")
			}
			flags, rest = append(flags, rest[1]), rest[1:]
		}
	}
	return append(flags, operands...), nil
}

// splitLetters parts one-letter flags that are joined as flock's may be: -nE0.
func splitLetters(command *cli.Command, arg string) (flags []string, err error) {
	for i := 1; i < len(arg); i++ {
		switch letter := arg[i : i+1]; {
		case Find(command, letter) == nil && i == 1:
			return nil, errUnknownOption(command, arg)
		case Find(command, letter) == nil:
			return nil, errUnknownOption(command, "-"+letter)
		case TakesValue(command, letter) && i+1 < len(arg):
			return append(flags, "-"+letter+"="+arg[i+1:]), nil
		default:
			flags = append(flags, "-"+letter)
		}
	}
	return flags, nil
}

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
