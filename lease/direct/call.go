package direct

import (
	"fmt"
	"io"
	"strings"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
)

// call is one run of an action.
type call struct {
	options
	env    env.Env
	out    io.Writer       // comes before the "done" line
	result strings.Builder // comes after it
	stderr io.Writer
	files  []*blockio.File // closed when the action ends
}

// say tells the user something that sanlock would not.
func (c *call) say(format string, args ...any) {
	fmt.Fprintln(c.stderr, "leasefs direct:", fmt.Sprintf(format, args...))
}
