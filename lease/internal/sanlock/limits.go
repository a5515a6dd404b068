package sanlock

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// Limits on names and notes, in bytes.
const (
	MaxResourceName = ondisk.NameSize
	MaxNote         = ondisk.MaxNote
)

// DefaultIOTimeout is that of a new lockspace.
const DefaultIOTimeout = slots.DefaultIOTimeout

const (
	minFenceTimeout = 2 * time.Second
	maxFenceTimeout = delta.DefaultFence
	maxSanlockFence = time.Hour
)

// checkResourceName admits what a record can store.
func checkResourceName(name string) error {
	if name == "" || strings.Contains(name, "\x00") {
		return fmt.Errorf("%w: resource name %q is empty or has a NUL", errs.ErrInvalid, name)
	}
	return format.CheckLength("resource name", name, MaxResourceName)
}

// checkSeconds passes 0, which means the default.
func checkSeconds(what string, d, least, most time.Duration) error {
	if d != 0 && (d < least || d > most || d%time.Second != 0) {
		return fmt.Errorf("%w: %s is %gs; use whole seconds from %g to %g in sanlock's format, where a ttl is whole seconds from 10",
			errs.ErrInvalid, what, d.Seconds(), least.Seconds(), most.Seconds())
	}
	return nil
}

// CheckNames is for a resource that is on the storage already.
func CheckNames(lockspace, resource string) error {
	return cmp.Or(checkResourceName(resource), format.CheckLength("lockspace name", lockspace, ondisk.NameSize))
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
	if err := cmp.Or(o.Check(open), checkSeconds("the fence timeout", o.FenceTimeout, minFenceTimeout, maxFenceTimeout)); err != nil {
		return err
	}
	if limit := cmp.Or(open.SanlockWatchdogTimeout, delta.DefaultFence); o.FenceTimeout > limit {
		return fmt.Errorf("%w: the fence timeout is %gs, but sanlock hosts would take our leases after their watchdog timeout of %gs",
			errs.ErrInvalid, o.FenceTimeout.Seconds(), limit.Seconds())
	}
	return nil
}
