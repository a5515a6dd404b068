package fcntl

import (
	"context"
	"slices"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/lists"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// owner is what has fcntl locks on one file: a process, or with OFD locks a description.
//
// Its lease is held by a Taker. A process gets one of its own, so that those who share a
// description exclude each other. Otherwise it borrows the description's, which only one
// owner, or flock, can use at a time: for OFD locks, and for a lease that came with the open.
type owner struct {
	id         uint64       // the kernel's, which is reused once a process has gone
	process    proc.Process // that came first
	perProcess bool
	name       string
	inode      uint64
	taker      Taker
	borrowed   *File         // whose Taker that is, or nil
	turn       chan struct{} // has a value while a call changes ranges
	poke       chan struct{} // asks for a look at the descriptors
	ended      chan struct{}

	// Guarded by the table's lock.
	calls     int
	upgrading int // calls that wait for other sharers
	// A name's successive files have one lease, but as on a local disk, what is done
	// to one does nothing to the locks on another.
	locks map[identity]*fileLocks
}

func (o *owner) hasEnded() bool {
	select {
	case <-o.ended:
		return true
	default:
		return false
	}
}

// find needs mu. A borrower is known only through its description, whose last close ends its lease.
func (t *Table) find(f *File, id uint64, process proc.ID) (found *owner) {
	for _, o := range t.byName[f.name] {
		if o.id != id || o.hasEnded() || o.perProcess && o.process.ID != process && process != (proc.ID{}) {
			continue
		} else if o.borrowed == f {
			return o
		} else if o.borrowed == nil && o.inode == f.inode {
			found = o
		}
	}
	return found
}

// borrower needs mu.
func (t *Table) borrower(f *File) *owner {
	if i := slices.IndexFunc(t.byName[f.name], func(o *owner) bool { return o.borrowed == f }); i >= 0 {
		return t.byName[f.name][i]
	}
	return nil
}

// join counts a call of an owner that exists, and otherwise returns nil. leave must follow.
func (t *Table) join(f *File, id uint64, process proc.ID) *owner {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := t.find(f, id, process)
	if o != nil {
		o.calls++
	}
	return o
}

// enter is join for an owner that may be new.
func (t *Table) enter(ctx context.Context, f *File, id uint64, c caller.Process, wait bool) (*owner, error) {
	if o := t.join(f, id, c.ID); o != nil {
		return o, nil
	}
	perProcess := c.PID != 0 && proc.LocksForProcess(c.TID)
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		if o := t.find(f, id, c.ID); o != nil {
			o.calls++
			return o, nil
		} else if perProcess && !f.byOpen {
			o := t.add(f, id, c, true)
			o.taker, o.borrowed = f.taker.ForProcess(), nil
			return o, nil
		}
		other := t.borrower(f)
		if other == nil && f.flocks == 0 && (f.byOpen || !f.taker.Holds()) {
			return t.add(f, id, c, perProcess), nil
		}
		// One that has ended is about to leave, so even a try waits for it.
		if err := t.await(ctx, wait || other != nil && other.hasEnded()); err != nil {
			return nil, err
		}
	}
}

// add needs mu, and returns a borrower.
func (t *Table) add(f *File, id uint64, c caller.Process, perProcess bool) *owner {
	o := &owner{
		id: id, process: c.Process, perProcess: perProcess, name: f.name, inode: f.inode, taker: f.taker, borrowed: f,
		calls: 1, locks: map[identity]*fileLocks{},
		turn: make(chan struct{}, 1), poke: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	t.byName[f.name] = append(t.byName[f.name], o)
	return o
}

// await gives mu up until a description's Taker may have come free.
func (t *Table) await(ctx context.Context, wait bool) error {
	if !wait {
		return ErrWouldWait
	} else if t.changed == nil {
		t.changed = make(chan struct{})
	}
	changed := t.changed
	t.mu.Unlock()
	defer t.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// wake needs mu.
func (t *Table) wake() {
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

func (t *Table) leave(o *owner) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if o.calls--; o.calls == 0 && (o.hasEnded() || len(o.locks) == 0) {
		t.end(o)
	}
}

// end needs mu, and does not block. A borrowed lease stays with its description.
func (t *Table) end(o *owner) {
	if !o.hasEnded() {
		close(o.ended)
	}
	if clear(o.locks); o.calls > 0 {
		return
	}
	lists.Remove(t.byName, o.name, o)
	if o.borrowed != nil {
		t.wake()
	} else {
		o.taker.Close()
	}
}

// Claim keeps owners from borrowing a description's Taker during a call of flock.
func (f *File) Claim(ctx context.Context, wait bool) (done func(), err error) {
	t := f.table
	t.NoticeCloses(f.name)
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.borrower(f) != nil {
		if err := t.await(ctx, wait); err != nil {
			return nil, err
		}
	}
	f.byOpen = false
	f.flocks++
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		f.flocks--
		t.wake()
	}, nil
}
