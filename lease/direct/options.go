package direct

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// anyAction are the options that sanlock's help gives to every action.
const anyAction = "aoZA"

// options are sanlock's: a letter each, with its value as the next argument.
type options struct {
	values  map[string]string
	operand string
	force   bool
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

// number returns an option's value, or 0 if it was not given.
func (o options) number(option string, most int) (int, error) {
	return parseNumber(option, cmp.Or(o.values[option], "0"), most)
}

func parseNumber(what, text string, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > most {
		return 0, fmt.Errorf("%w: %s is %q; use a number up to %d", errs.ErrInvalid, what, text, most)
	}
	return n, nil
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

// ParseSize reads a number of bytes, which may end in K, M, G or T, with or
// without iB and in either case.
func ParseSize(text string) (int64, error) {
	digits := strings.TrimRight(text, "KMGTIBkmgtib")
	shift, known := map[string]int{
		"": 0, "K": 10, "KIB": 10, "M": 20, "MIB": 20, "G": 30, "GIB": 30, "T": 40, "TIB": 40,
	}[strings.ToUpper(text[len(digits):])]
	n, err := strconv.ParseUint(digits, 10, 62)
	if !known || err != nil || bits.Len64(n)+shift > 62 {
		return 0, fmt.Errorf("%w: %q is not a size such as 4096, 4K or 1MiB", errs.ErrInvalid, text)
	}
	return int64(n << shift), nil
}
