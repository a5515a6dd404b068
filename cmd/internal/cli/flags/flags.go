// Package flags reads a command line: flags in any order, their values, and the
// message for one that is wrong.
package flags

import (
	"slices"
	"strings"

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
