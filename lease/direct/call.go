package direct

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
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

// options are sanlock's: a letter each, with its value as the next argument.
type options struct {
	values  map[string]string
	operand string
	force   bool
}

// number returns an option's value, or 0 if it was not given.
func (o options) number(option string, most int) (int, error) {
	return parseNumber(option, cmp.Or(o.values[option], "0"), most)
}

// timeout returns the T that -o gives.
func (o options) timeout() (time.Duration, error) {
	seconds, err := o.number("-o", int(slots.MaxIOTimeout/time.Second))
	return cmp.Or(time.Duration(seconds)*time.Second, slots.DefaultIOTimeout), err
}

// owner returns what -i and -g say. Either is 0 if it was not given.
func (o options) owner() (ondisk.Owner, error) {
	host, hostErr := o.number("-i", math.MaxInt32)
	generation, generationErr := o.number("-g", math.MaxInt)
	return ondisk.Owner{Host: uint64(host), Generation: uint64(generation)}, cmp.Or(hostErr, generationErr)
}

// geometry returns what -Z and -A say, or the zero Geometry.
func (o options) geometry() (ondisk.Geometry, error) {
	z, a := o.values["-Z"], o.values["-A"]
	if z == "" && a == "" {
		return ondisk.Geometry{}, nil
	}
	alone := errors.New("-Z and -A go together, as in -Z 4096 -A 8M")
	if a == "" {
		return ondisk.Geometry{}, coded{codeFailed, alone}
	}
	sectorSize, zErr := ParseSize(cmp.Or(z, "0"))
	align, aErr := ParseSize(a)
	if err := cmp.Or(zErr, aErr); err != nil {
		return ondisk.Geometry{}, err
	}
	g, err := ondisk.NewGeometry(int(min(sectorSize, math.MaxInt32)), align)
	if z == "" {
		err = alone
	}
	if err != nil {
		err = announced{fmt.Sprintf("Invalid sector_size/align_size combination (%d/%d)\nUse one of: 512/1M, 4096/1M, 4096/2M, 4096/4M, 4096/8M.", sectorSize, align), err}
	}
	return g, err
}

// onLockspace reports whether -s was given rather than -r.
func (o options) onLockspace() (bool, error) {
	s, r := o.values["-s"], o.values["-r"]
	if (s == "") == (r == "") {
		return false, fmt.Errorf("%w: give either -s name:host_id:path:offset or -r lockspace:name:path:offset", errs.ErrInvalid)
	}
	return s != "", nil
}
