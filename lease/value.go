package lease

import "github.com/leasefs/leasefs/lease/internal/errs"

var (
	// ErrNoValue is returned for the value block of a resource on several disks,
	// or of one whose area is too small for it: 4096-byte sectors in under 8 MiB.
	ErrNoValue = errs.ErrNoValue
	// ErrShared is returned by Lease.SetValue while the lease is shared.
	ErrShared = errs.ErrShared
)

// Value returns what r's value block holds, less trailing NULs. It needs no
// lease, but only a lease keeps it from changing.
func (ls *Lockspace) Value(r Resource) ([]byte, error) { return ls.format.Value(r.r) }

// SetValue replaces the resource's value block with at most one sector, and
// returns once that is on disk. After an I/O error the block is old or new.
func (l *Lease) SetValue(value []byte) error { return l.grant.SetValue(value) }
