// Package direct does what "sanlock direct" does, with its options, output and
// exit status: it works on storage without joining, and so without any lease.
//
// Unlike sanlock it also gives the cause of a failure in words, refuses input
// that sanlock would misread, and escapes control characters in names.
// docs/sanlock.md lists the departures.
package direct

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
)

// anyAction are the options that sanlock's help gives to every action.
const anyAction = "aoZA"

type action struct {
	name     string
	done     string // the label of its "done" line, if it has one
	letters  string // its options, besides anyAction
	operand  bool
	forcible bool
	run      func(*call) error
}

func actions() []action {
	return []action{
		{name: "init", done: "init", letters: "srnz", run: (*call).init},
		{name: "read_leader", done: "read_leader", letters: "sr", run: (*call).readLeader},
		{name: "write_leader", done: "write_leader", letters: "srF", run: (*call).writeLeader},
		{name: "dump", letters: "f", operand: true, run: (*call).dump},
		{name: "next_free", operand: true, run: (*call).nextFree},
		{name: "acquire_id", done: "acquire_id", letters: "se", run: (*call).acquireID},
		{name: "renew_id", done: "rewew_id", letters: "se", run: (*call).renewID}, // sanlock's spelling
		{name: "release_id", done: "release_id", letters: "se", forcible: true, run: (*call).releaseID},
		{name: "acquire", done: "acquire", letters: "rigsn", run: (*call).acquire},
		{name: "release", done: "release", letters: "rigs", forcible: true, run: (*call).release},
		{name: "format", done: "format", letters: "xs", forcible: true, run: (*call).format},
		{name: "lookup", done: "lookup", letters: "xe", run: (*call).lookup},
		{name: "update", done: "update", letters: "xezs", forcible: true, run: (*call).update},
		{name: "rebuild", done: "rebuild", letters: "xs", forcible: true, run: (*call).rebuild},
	}
}

// Run performs the action that args name, such as "read_leader -s demo:1:f:0",
// and returns the exit status: 0 or 1.
func Run(args []string, stdout, stderr io.Writer) int { return runIn(env.Real{}, args, stdout, stderr) }

func runIn(e env.Env, args []string, stdout, stderr io.Writer) int {
	out := bufio.NewWriter(stdout)
	c := &call{env: e, out: out, stderr: stderr}
	err := errors.Join(c.run(args), out.Flush())
	for _, file := range c.files {
		file.Close() // every write was synchronous
	}
	if err == nil {
		return 0
	}
	c.say("%v", err)
	return 1
}

func (c *call) run(args []string) error {
	a, err := findAction(args)
	if err == nil {
		c.options, err = parseOptions(args[1:], a)
	}
	if err == nil {
		err = a.run(c)
	}
	if instead, ok := errors.AsType[announced](err); ok {
		fmt.Fprintln(c.out, instead.text)
	} else if a.done != "" {
		fmt.Fprintf(c.out, "%s done %d\n%s", a.done, code(err), c.result.String())
	}
	return err
}

func findAction(args []string) (action, error) {
	all := actions()
	names := make([]string, len(all))
	for i, a := range all {
		names[i] = a.name
	}
	if len(args) == 0 {
		return action{}, fmt.Errorf("name an action: %s", strings.Join(names, ", "))
	}
	if i := slices.Index(names, args[0]); i >= 0 {
		return all[i], nil
	}
	text := fmt.Sprintf("direct action %q is unknown", args[0])
	return action{}, announced{text, fmt.Errorf("unknown action %q; use one of %s", args[0], strings.Join(names, ", "))}
}

func parseOptions(args []string, a action) (options, error) {
	o, letters := options{values: map[string]string{}}, a.letters+anyAction
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "-D":
		case arg == "--force" && a.forcible:
			o.force = true
		case !strings.HasPrefix(arg, "-") && a.operand && o.operand == "":
			o.operand = arg
		case len(arg) != 2 || arg[0] != '-' || !strings.Contains(letters, arg[1:]):
			return o, fmt.Errorf("%w: unexpected %q; the options are -%s", errs.ErrInvalid, arg, strings.Join(strings.Split(letters, ""), " -"))
		case i+1 == len(args) || args[i+1] == "":
			// An unset shell variable must not turn into a default.
			return o, fmt.Errorf("%w: %s needs a value", errs.ErrInvalid, arg)
		default:
			i++
			o.values[arg] = args[i]
		}
	}
	return o, nil
}
