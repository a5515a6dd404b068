package lease

import (
	"context"
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/grant"
)

// Lease is a hold on a resource, exclusive or shared. It needs no renewal of its
// own: it lasts until it is released, or its host fails.
type Lease struct {
	host  *Host
	grant *grant.Lease
}

func (h *Host) lease(g *grant.Lease, err error) (*Lease, error) {
	if err != nil {
		return nil, err
	}
	return &Lease{h, g}, nil
}

// Context ends when the lease is lost or released. After a loss its cause is an
// [ErrNotJoined] or [ErrRequested], and work under the lease must stop.
func (l *Lease) Context() context.Context { return l.grant.Context() }

// Resource returns what the lease is on.
func (l *Lease) Resource() Resource { return Resource{l.grant.Resource()} }

// Token returns the fencing token, or 0 while the lease is shared. Each exclusive
// grant of a resource's name, on any host, has a higher one than all before it.
func (l *Lease) Token() uint64 { return l.grant.Token() }

// SetNote replaces the text, at most [MaxNote] bytes, that other hosts see
// beside this hold. Of the sharers on one host, they see the last to set one.
func (l *Lease) SetNote(note string) error {
	if err := checkNote(note); err != nil {
		return err
	}
	return l.grant.SetNote(note)
}

func checkNote(note string) error {
	if len(note) > MaxNote {
		return fmt.Errorf("%w: the note is %d bytes; the limit is %d", ErrTooLong, len(note), MaxNote)
	}
	return nil
}

// SetExitStatus says how the work under the lease has ended, for the release to put in the history. With
// AcquireOptions.OncePer, a 0 is on the disk when it returns.
func (l *Lease) SetExitStatus(status uint8) error { return l.grant.SetExitStatus(status) }

// Revoke ends the context with that cause, and has the history call the lease lost. It
// keeps other hosts out until it is released all the same.
func (l *Lease) Revoke(cause error) { l.grant.Revoke(cause) }

// Release gives the lease up, and returns nil once it keeps no other host out. All
// work under it must have ended. After an error the release goes on in the
// background. A lease that was lost must be released too; calling it again does
// nothing.
func (l *Lease) Release() error { return l.grant.Release() }

// Close is Release, for an [io.Closer].
func (l *Lease) Close() error { return l.Release() }

// Downgrade makes an exclusive lease shared, with no moment in between. On a
// resource that cannot be shared it returns [ErrUnsupported] and changes nothing.
// After any other error the lease is shared, but keeps other hosts out until a
// retry in the background succeeds.
func (l *Lease) Downgrade() error { return l.grant.Downgrade() }

// Upgrade makes a shared lease exclusive, with a new token. It does not wait for
// other sharers, but returns a [*HeldError]. After an error the lease is still
// shared. To wait, release it and acquire it again.
func (l *Lease) Upgrade(ctx context.Context) error { return l.grant.Upgrade(ctx) }
