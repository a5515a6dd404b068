package flags

import (
	"slices"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/urfave/cli/v2"
)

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
