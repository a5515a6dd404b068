package direct

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/leasefs/leasefs/lease"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Place is where an area begins.
type Place struct {
	Path   string
	Offset int64
}

// Lockspace is what sanlock's -s names.
type Lockspace struct {
	Name   string
	HostID int // 0 names no host
	Place  Place
}

// Resource is what sanlock's -r names.
type Resource struct {
	Lockspace, Name string
	Disks           []Place // one to four
	Shared          bool    // the string ended in :SH
	HasLver         bool    // the string ended in :LVER
	Lver            uint64
}

// ParseLockspace reads name:host_id:path:offset. The offset may be left out, and
// is read by [ParseSize]. In the path, \: is a colon; in the name it stays as it
// is written, since that is what sanlock stores. The name may be empty. A path
// that names a file only if its bare colons are part of it is refused. Errors
// are lease.ErrInvalid or lease.ErrTooLong.
func ParseLockspace(text string) (Lockspace, error) {
	f := splitFields(text)
	if err := checkColons(f, 2); err != nil {
		return Lockspace{}, err
	}
	if len(f) < 3 || len(f) > 4 {
		return Lockspace{}, fmt.Errorf("%w: %q is not name:host_id:path:offset; %s", errs.ErrInvalid, text, colonHint)
	}
	hostID, hostErr := parseNumber("the host ID", f[1], math.MaxInt32)
	place, placeErr := parsePlace(f[2:])
	if err := cmp.Or(checkName(f[0]), hostErr, placeErr); err != nil {
		return Lockspace{}, err
	}
	return Lockspace{f[0], hostID, place}, nil
}

// ParseResource reads lockspace:name:path:offset, then up to three more
// :path:offset, then perhaps :SH or :LVER. A lone disk's offset may be left out.
// \: is a colon. Either name may be empty. Errors are those of [ParseLockspace].
func ParseResource(text string) (Resource, error) {
	f := splitFields(text)
	if len(f) < 3 {
		return Resource{}, fmt.Errorf("%w: %q is not lockspace:name:path:offset", errs.ErrInvalid, text)
	}
	r, disks := Resource{Lockspace: unescape(f[0]), Name: unescape(f[1])}, f[2:]
	err := cmp.Or(checkName(r.Lockspace), checkName(r.Name))
	for i := 0; i < min(len(disks), 2*lease.MaxDisks); i += 2 {
		err = cmp.Or(err, checkColons(disks, i))
	}
	if err != nil {
		return Resource{}, err
	}
	if last := len(disks) - 1; last > 0 && last%2 == 0 {
		if err := r.parseMode(disks[last]); err != nil {
			return Resource{}, err
		}
		disks = disks[:last]
	}
	if len(disks) > 2*lease.MaxDisks {
		return Resource{}, fmt.Errorf("%w: %q names %d disks; the limit is %d", errs.ErrInvalid, text, len(disks)/2, lease.MaxDisks)
	}
	for fields := range slices.Chunk(disks, 2) {
		place, err := parsePlace(fields)
		if err != nil {
			return Resource{}, err
		}
		if slices.Contains(r.Disks, place) {
			// It would be counted twice towards a majority.
			return Resource{}, fmt.Errorf("%w: %q names offset %d of %q twice", errs.ErrInvalid, text, place.Offset, place.Path)
		}
		r.Disks = append(r.Disks, place)
	}
	return r, nil
}

func (r *Resource) parseMode(field string) (err error) {
	if r.Shared = field == "SH"; r.Shared {
		return nil
	}
	if r.Lver, err = strconv.ParseUint(field, 10, 64); err != nil {
		return fmt.Errorf("%w: a resource ends in %q, which is neither SH, an lver nor a path with its offset; %s", errs.ErrInvalid, field, colonHint)
	}
	r.HasLver = true
	return nil
}

// parseIndex reads sanlock's -x: lockspace:path:offset.
func parseIndex(text string) (lockspace string, p Place, err error) {
	f := splitFields(text)
	if err := checkColons(f, 1); err != nil {
		return "", Place{}, err
	}
	if len(f) < 2 || len(f) > 3 {
		return "", Place{}, fmt.Errorf("%w: -x is %q, not lockspace:path:offset; %s", errs.ErrInvalid, text, colonHint)
	}
	p, err = parsePlace(f[1:])
	return f[0], p, cmp.Or(checkName(f[0]), err)
}

// parseEntry reads sanlock's -e: name, name:offset or :offset. What is left out is zero.
func parseEntry(text string) (name string, offset int64, err error) {
	f := append(splitFields(text), "0")
	if len(f) > 3 {
		return "", 0, fmt.Errorf("%w: -e is %q, not name, name:offset or :offset", errs.ErrInvalid, text)
	}
	name = unescape(f[0])
	offset, err = ParseSize(f[1])
	return name, offset, cmp.Or(checkName(name), err)
}

// parseRange reads path[:offset[:size]]. What is left out is zero.
func parseRange(text string) (p Place, size int64, err error) {
	f := splitFields(text)
	if err := checkColons(f, 0); err != nil {
		return Place{}, 0, err
	}
	if f = append(f, "0", "0"); text == "" || len(f) > 5 {
		return Place{}, 0, fmt.Errorf("%w: %q is not path[:offset[:size]]; %s", errs.ErrInvalid, text, colonHint)
	}
	p, placeErr := parsePlace(f[:2])
	size, err = parseAfterPath(f[2])
	return p, size, cmp.Or(placeErr, err)
}

// parsePlace takes a path and perhaps an offset.
func parsePlace(fields []string) (p Place, err error) {
	if p.Path = unescape(fields[0]); p.Path == "" {
		return Place{}, fmt.Errorf("%w: a path is empty", errs.ErrInvalid)
	}
	if len(fields) > 1 {
		p.Offset, err = parseAfterPath(fields[1])
	}
	return p, err
}

// parseAfterPath is ParseSize for a field that may be more of the path.
func parseAfterPath(field string) (int64, error) {
	size, err := ParseSize(field)
	if err != nil {
		err = fmt.Errorf("%w; %s", err, colonHint)
	}
	return size, err
}

const colonHint = `a colon in a path is written \:`

// checkColons refuses a path, beginning at a field, whose colons were not escaped. Its
// pieces can pass for offsets and further disks, so only a look for the file shows that.
func checkColons(fields []string, first int) error {
	const mostPieces = 32
	exists := func(end int) bool {
		_, err := os.Lstat(unescape(strings.Join(fields[first:end], ":")))
		return err == nil
	}
	for end := min(len(fields), first+mostPieces); end > first+1; end-- {
		if exists(end) && !exists(first+1) {
			return fmt.Errorf("%w: %s, so write '%s', with the quotes in a shell", errs.ErrInvalid, colonHint, strings.Join(fields[first:end], `\:`))
		}
	}
	return nil
}

func checkName(name string) error {
	if err := format.CheckLength("name", name, ondisk.NameSize); err != nil {
		return err
	}
	if strings.Contains(name, "\x00") {
		return fmt.Errorf("%w: name %q has a NUL", errs.ErrInvalid, name)
	}
	return nil
}

// splitFields splits at colons that have no backslash before them.
func splitFields(text string) []string {
	var fields []string
	start := 0
	for i := range len(text) {
		if text[i] == ':' && (i == 0 || text[i-1] != '\\') {
			fields, start = append(fields, text[start:i]), i+1
		}
	}
	return append(fields, text[start:])
}

func unescape(field string) string { return strings.ReplaceAll(field, `\:`, ":") }

func parseNumber(what, text string, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > most {
		return 0, fmt.Errorf("%w: %s is %q; use a number up to %d", errs.ErrInvalid, what, text, most)
	}
	return n, nil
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
