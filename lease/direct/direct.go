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
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
)

// ioTimeout limits each I/O where no protocol sets a limit.
const ioTimeout = 60 * time.Second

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

// call is one run of an action.
type call struct {
	options
	env    env.Env
	out    io.Writer       // comes before the "done" line
	result strings.Builder // comes after it
	stderr io.Writer
	files  []*blockio.File // closed when the action ends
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

// say tells the user something that sanlock would not.
func (c *call) say(format string, args ...any) {
	fmt.Fprintln(c.stderr, "leasefs direct:", fmt.Sprintf(format, args...))
}
