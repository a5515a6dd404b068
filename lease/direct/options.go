package direct

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// options are sanlock's: a letter each, with its value as the next argument.
type options struct {
	values   map[string]string
	operands []string
}

func parseOptions(args []string, letters string, operands int) (options, error) {
	o := options{values: map[string]string{}}
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "-D":
		case !strings.HasPrefix(arg, "-") && len(o.operands) < operands:
			o.operands = append(o.operands, arg)
		case len(arg) != 2 || arg[0] != '-' || !strings.Contains(letters, arg[1:]):
			return o, fmt.Errorf("%w: unexpected %q; the options are -%s", errs.ErrInvalid, arg, strings.Join(strings.Split(letters, ""), " -"))
		case i+1 == len(args):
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

// geometry returns what -Z and -A say, or the zero Geometry.
func (o options) geometry() (ondisk.Geometry, error) {
	z, a := o.values["-Z"], o.values["-A"]
	if z == "" && a == "" {
		return ondisk.Geometry{}, nil
	}
	if z == "" || a == "" {
		return ondisk.Geometry{}, coded{codeFailed, fmt.Errorf("-Z and -A go together, as in -Z 4096 -A 8M")}
	}
	sectorSize, zErr := ParseSize(z)
	align, aErr := ParseSize(a)
	if err := cmp.Or(zErr, aErr); err != nil {
		return ondisk.Geometry{}, err
	}
	return ondisk.NewGeometry(int(min(sectorSize, math.MaxInt32)), align)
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

// area is a LOCKSPACE (-s) or a RESOURCE (-r).
type area struct {
	isLockspace bool
	lockspace   string
	resource    string
	hostID      int
	path        string
	offset      int64
}

func (o options) area() (area, error) {
	s, r := o.values["-s"], o.values["-r"]
	switch {
	case (s == "") == (r == ""):
		return area{}, fmt.Errorf("%w: give either -s name:host_id:path:offset or -r lockspace:name:path:offset", errs.ErrInvalid)
	case s != "":
		ls, err := ParseLockspace(s)
		return area{true, ls.Name, "", ls.HostID, ls.Place.Path, ls.Place.Offset}, err
	}
	res, err := ParseResource(r)
	if err == nil && len(res.Disks) > 1 {
		err = fmt.Errorf("%w: %q is not on one disk", errs.ErrInvalid, r)
	}
	if err != nil {
		return area{}, err
	}
	return area{false, res.Lockspace, res.Name, 0, res.Disks[0].Path, res.Disks[0].Offset}, nil
}
