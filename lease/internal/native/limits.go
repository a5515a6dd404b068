package native

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

const (
	// MinTTL is the least 8T + W.
	MinTTL = 2 * time.Second
	// MaxSlots is the most holders that can be counted.
	MaxSlots = layout.MaxLimit

	minIO, maxIO       = 100 * time.Millisecond, 255 * time.Second
	minFence, maxFence = 500 * time.Millisecond, delta.DefaultFence
)

// TimeoutsFor is lease.TimeoutsFor.
func TimeoutsFor(ttl time.Duration) (delta.Timeouts, error) {
	return delta.ForTTL(ttl), checkRange("the ttl", ttl, MinTTL, delta.Timeouts{IO: maxIO, Fence: maxFence}.Dead())
}

// checkTimeout passes 0, which means the default.
func checkTimeout(what string, d, least, most time.Duration) error {
	if d == 0 {
		return nil
	}
	return checkRange(what, d, least, most)
}

func checkRange(what string, d, least, most time.Duration) error {
	if d < least || d > most || d%time.Millisecond != 0 {
		return fmt.Errorf("%w: %s is %gs; use %g to %g seconds, in whole milliseconds", errs.ErrInvalid, what, d.Seconds(), least.Seconds(), most.Seconds())
	}
	return nil
}

// checkTimeouts passes either if it is 0.
func checkTimeouts(t delta.Timeouts) error {
	err := cmp.Or(checkTimeout("the I/O timeout", t.IO, minIO, maxIO), checkTimeout("the fence timeout", t.Fence, minFence, maxFence))
	if err == nil && t.IO != 0 && t.Fence != 0 && t.Dead() < MinTTL {
		return fmt.Errorf("%w: with an I/O timeout of %gs and a fence timeout of %gs a lease lasts %gs; the least is %v",
			errs.ErrInvalid, t.IO.Seconds(), t.Fence.Seconds(), t.Dead().Seconds(), MinTTL)
	}
	return err
}

// CheckJoinOptions is the part of CheckJoin that needs no lockspace yet.
func CheckJoinOptions(o format.JoinOptions, open format.Options) error {
	return cmp.Or(o.Check(open), checkTimeouts(delta.Timeouts{IO: open.IOTimeout, Fence: o.FenceTimeout}))
}

// CheckNewJoin is CheckJoin for a lockspace that is yet to be made.
func CheckNewJoin(o format.JoinOptions, open format.Options, f format.FormatOptions) error {
	if hosts := cmp.Or(f.Hosts, format.DefaultHosts); o.HostID < 0 || o.HostID > hosts {
		return fmt.Errorf("%w: host ID %d; the lockspace would allow 1 to %d", errs.ErrInvalid, o.HostID, hosts)
	}
	open.IOTimeout, o.FenceTimeout = cmp.Or(open.IOTimeout, f.IOTimeout), cmp.Or(o.FenceTimeout, f.FenceTimeout)
	return CheckJoinOptions(o, open)
}

// IsReserved is lease.IsReserved.
func IsReserved(name string) bool {
	return slices.Contains([]string{".flock", ".hosts", ".lvb", ".status"}, name)
}

// checkPath admits what a file system can show.
func checkPath(path string) error {
	for i, name := range strings.Split(path, "/") {
		switch {
		case len(name) > layout.MaxName:
			return fmt.Errorf("%w: name %q is %d bytes; the limit is %d", errs.ErrTooLong, name, len(name), layout.MaxName)
		case name == "" || name == "." || name == ".." || strings.ContainsFunc(name, unicode.IsControl):
			return fmt.Errorf(`%w: name %q has a control character, or a part that is empty, "." or ".."`, errs.ErrInvalid, path)
		case i == 0 && IsReserved(name):
			return fmt.Errorf("%w: name %q is reserved", errs.ErrInvalid, name)
		}
	}
	return nil
}
