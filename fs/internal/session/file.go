package session

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fcntl"
	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// Description is an open file description of a resource, as the kernel gives it.
type Description struct {
	Name  string // its path in the lockspace
	Inode uint64
	Flags int
	// Removals counts those of its name before it. A program takes two that differ for different files.
	Removals uint64
	Editions *fcntl.Editions // its name's; nil outside .flock
}

// Writable reports whether it is open for writing.
func (d Description) Writable() bool { return d.Flags&syscall.O_ACCMODE != syscall.O_RDONLY }

// OpenTakes reports whether opening it takes the lease.
func (d Description) OpenTakes() bool { return d.Writable() && !tree.IsLockInode(d.Inode) }

// File is an open resource: the thing that holds a lease.
type File struct {
	Description
	space    *Space
	resource atomic.Pointer[lease.Resource] // what the name last stood for
	opened   *fence.Opening                 // nil until the open has succeeded
	command  atomic.Pointer[string]
	terms    atomic.Pointer[lease.AcquireOptions]
	refusal  atomic.Pointer[error]
	personal bool        // it holds for a process's fcntl locks, and for no description
	fcntl    *fcntl.File // nil until the open has succeeded

	holding atomic.Pointer[holding] // stays set once lost, so that it never holds again
	turn    chan struct{}           // has a value while a call changes holding
	waiting atomic.Bool             // that call is waiting for a holder
	hint    atomic.Bool             // its open waited, and a try would come too late
}

// holding is a grant, and the session that made it.
type holding struct {
	*grant
	session *session
}

// Receipt is nil unless a call was granted a lease. It must be run once the caller has its reply.
type Receipt func()

func (s *Space) newFile(d Description, r lease.Resource) *File {
	f := &File{Description: d, space: s, turn: make(chan struct{}, 1)}
	f.resource.Store(&r)
	return f
}

// Open opens a resource. If that takes its lease, it waits for it unless the
// flags have O_NONBLOCK. The file is good only without an error.
func (s *Space) Open(ctx context.Context, t caller.Thread, d Description, r lease.Resource) (f *File, receipt Receipt, err error) {
	if f = s.newFile(d, r); d.OpenTakes() {
		s.locks.NoticeCloses(d.Name)
		receipt, err = f.take(ctx, t, Exclusive, d.Flags&syscall.O_NONBLOCK == 0)
		f.hint.Store(f.waiting.Swap(false))
	}
	if f.opened = fence.OpenedBy(t); err == nil {
		f.openForFcntl(t)
	}
	return f, receipt, err
}

// OpenNew is Open for a name that may have to be made first.
func (s *Space) OpenNew(ctx context.Context, t caller.Thread, d Description, wait bool) (*File, Receipt, error) {
	exclusive := d.Flags&syscall.O_EXCL != 0
	if exclusive && d.OpenTakes() {
		return s.createHeld(ctx, t, d)
	}
	r, made, err := s.Create(ctx, d.Name)
	switch {
	case exclusive && (err == nil && !made || errors.Is(err, lease.ErrIsDirectory)):
		return nil, nil, ErrExists
	case err != nil:
		return nil, nil, err
	case !wait:
		d.Flags |= syscall.O_NONBLOCK
	}
	if d.Editions != nil {
		_, _ = s.LockFile(d.Name, d.Editions, t) // the look that the kernel asks for before other opens
	}
	f, receipt, err := s.Open(ctx, t, d, r)
	f.hint.Store(false)
	return f, receipt, err
}

// createHeld holds it from the start, or another host could get in first and make us wait.
func (s *Space) createHeld(ctx context.Context, t caller.Thread, d Description) (*File, Receipt, error) {
	f := s.newFile(d, lease.Resource{})
	receipt, err := f.takeWith(ctx, t, Exclusive, func(ctx context.Context, host *lease.Host, o lease.AcquireOptions) (*lease.Lease, error) {
		l, err := host.CreateHeld(ctx, s.Naming.DiskName(d.Name), o)
		if err == nil {
			f.resource.Store(new(l.Resource()))
			s.known.set(d.Name, l.Resource())
			s.touchParent(d.Name)
		}
		return l, creationError(d.Name, err)
	})
	if f.opened = fence.OpenedBy(t); err == nil {
		f.openForFcntl(t)
	}
	return f, receipt, err
}

// Resource returns what the name last stood for.
func (f *File) Resource() lease.Resource { return *f.resource.Load() }

// SetCommand names a later taker, in place of its process's own name.
func (f *File) SetCommand(command string) { f.command.Store(&command) }

// Close is the last close. It does not block, and later calls see that it has begun.
// The caller must run its result, unless that is nil.
func (f *File) Close() (giveUp func() error) {
	f.fcntl.Close()
	return f.closeLease()
}

func (f *File) closeLease() (giveUp func() error) {
	if h := f.holding.Load(); h != nil {
		return h.session.close(h.grant)
	}
	return nil
}

// Request asks the exclusive holder of the file's resource, on any host, to stop. It
// returns that host's ID, or 0 if there is none.
func (f *File) Request(ctx context.Context, force bool) (hostID int, err error) {
	f.space.locks.NoticeCloses(f.Name)
	f.space.releases.settle(f.Name)
	err = f.space.withSession(ctx, func(_ context.Context, s *session) (err error) {
		hostID, err = s.host.Request(f.Resource(), force)
		return err
	})
	return hostID, err
}

// Waiters returns the callers on this mount that wait for the file's resource.
func (f *File) Waiters() []*proc.Process { return f.space.waiters.of(f.Name) }
