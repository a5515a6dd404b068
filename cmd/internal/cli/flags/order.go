package flags

import (
	"slices"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/urfave/cli/v2"
)

// First moves a command's flags ahead of its operands, where the parser
// looks for them.
func First(app *cli.App, args []string) ([]string, error) {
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
		case Find(command, flagName(arg)) == nil:
			return nil, errUnknownOption(command, arg)
		case !TakesValue(command, strings.TrimLeft(arg, "-")):
			flags = append(flags, arg)
		case len(rest) == 1:
			return nil, exit.Usage(arg + " needs a value")
		default:
			flags, rest = append(flags, arg, rest[1]), rest[1:]
		}
	}
	return append(flags, operands...), nil
}

// FirstForRun is flagsFirst for run, whose flags end where the command begins.
// They may be joined as flock's may: -nE0.
func FirstForRun(command *cli.Command, args []string) ([]string, error) {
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
		default:
			split, err := splitLetters(command, arg)
			if err != nil {
				return nil, err
			}
			flags = append(flags, split...)
			if last := flags[len(flags)-1]; !TakesValue(command, strings.TrimLeft(last, "-")) {
				continue
			} else if len(rest) == 1 {
				return nil, exit.Usage(last + " needs a value")
			}
			flags, rest = append(flags, rest[1]), rest[1:]
		}
	}
	return append(flags, operands...), nil
}

// splitLetters parts a run of the command's one-letter flags. Any other flag stays as it is.
func splitLetters(command *cli.Command, arg string) (flags []string, err error) {
	if Find(command, flagName(arg)) != nil {
		return []string{arg}, nil
	}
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
