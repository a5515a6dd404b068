package sanlock

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// Limits on names and notes, in bytes.
const (
	MaxShortName    = ondisk.MaxShortName
	MaxResourceName = ondisk.NameSize
	MaxNote         = ondisk.MaxNote
)

// Defaults of a new lockspace.
const (
	DefaultHosts     = 64
	DefaultIOTimeout = slots.DefaultIOTimeout
)

const (
	minFenceTimeout = 2 * time.Second
	maxFenceTimeout = delta.DefaultFence
	maxSanlockFence = time.Hour
)

// CheckLength fails with errs.ErrTooLong if s has more bytes than the limit.
func CheckLength(what, s string, limit int) error {
	if len(s) > limit {
		return fmt.Errorf("%w: %s %q is %d bytes; the limit is %d", errs.ErrTooLong, what, s, len(s), limit)
	}
	return nil
}

// checkResourceName admits what a record can store.
func checkResourceName(name string) error {
	if name == "" || strings.Contains(name, "\x00") {
		return fmt.Errorf("%w: resource name %q is empty or has a NUL", errs.ErrInvalid, name)
	}
	return CheckLength("resource name", name, MaxResourceName)
}

// CheckLockspaceName is for the name of a new one, which can be part of a file's.
func CheckLockspaceName(name string) error {
	reason := ""
	switch {
	case name == "":
		reason = "is empty"
	case name[0] == '.':
		reason = "begins with a dot, which is reserved"
	case strings.ContainsFunc(name, func(r rune) bool { return r == '/' || unicode.IsControl(r) }):
		reason = "has a slash or a control character"
	default:
		return CheckLength("lockspace name", name, MaxShortName)
	}
	return fmt.Errorf("%w: lockspace name %q %s", errs.ErrInvalid, name, reason)
}

// checkSeconds passes 0, which means the default.
func checkSeconds(what string, d, least, most time.Duration) error {
	if d != 0 && (d < least || d > most || d%time.Second != 0) {
		return fmt.Errorf("%w: %s is %gs; use whole seconds from %g to %g", errs.ErrInvalid, what, d.Seconds(), least.Seconds(), most.Seconds())
	}
	return nil
}

// CheckNames is for a resource that is on the storage already.
func CheckNames(lockspace, resource string) error {
	return cmp.Or(checkResourceName(resource), CheckLength("lockspace name", lockspace, ondisk.NameSize))
}

// CheckOptions needs no lockspace.
func CheckOptions(o format.Options) error {
	return cmp.Or(
		checkSeconds("the I/O timeout", o.IOTimeout, time.Second, slots.MaxIOTimeout),
		checkSeconds("the sanlock watchdog timeout", o.SanlockWatchdogTimeout, minFenceTimeout, maxSanlockFence),
	)
}

// CheckJoinOptions is the part of CheckJoin that needs no lockspace yet.
func CheckJoinOptions(o format.JoinOptions, open format.Options) error {
	switch {
	case open.ReadOnly:
		return fmt.Errorf("%w: a lockspace opened read-only cannot be joined", errs.ErrInvalid)
	case o.HostName == "" || strings.Contains(o.HostName, "\x00"):
		return fmt.Errorf("%w: host name %q is empty or has a NUL", errs.ErrInvalid, o.HostName)
	}
	if err := checkSeconds("the fence timeout", o.FenceTimeout, minFenceTimeout, maxFenceTimeout); err != nil {
		return err
	}
	if limit := cmp.Or(open.SanlockWatchdogTimeout, delta.DefaultFence); o.FenceTimeout > limit {
		return fmt.Errorf("%w: the fence timeout is %gs, but sanlock hosts would take our leases after their watchdog timeout of %gs",
			errs.ErrInvalid, o.FenceTimeout.Seconds(), limit.Seconds())
	}
	return CheckLength("host name", o.HostName, MaxShortName)
}
