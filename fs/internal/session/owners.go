package session

import (
	"context"
	"slices"
	"sync"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// owner is what has fcntl locks on one file: a process, or with OFD locks a description.
//
// Its lease is held by a File. A process gets one of its own, so that those who share a
// description exclude each other. Otherwise it borrows the description's, which only one
// owner, or flock, can use at a time: for OFD locks, and for a lease that came with the open.
type owner struct {
	id         uint64       // the kernel's, which is reused once a process has gone
	process    proc.Process // that came first
	perProcess bool
	file       *File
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

func (o *owner) borrows() bool { return !o.file.personal }

func (o *owner) hasEnded() bool {
	select {
	case <-o.ended:
		return true
	default:
		return false
	}
}

// use says who besides an owner has a description's File. It is guarded by the table's lock.
type use struct {
	byOpen bool // its lease came with the open, and flock has not been called since
	flocks int  // calls in progress
}

// ownerTable has a lockspace's owners, by path. One that has ended stays until its calls return.
type ownerTable struct {
	mu      sync.Mutex
	byName  map[string][]*owner
	open    map[uint64][]*File // every description, by inode
	opens   uint64             // so far
	changed chan struct{}      // if set, closed when a description's File may have come free
}

// find needs mu. A borrower is known only through its description, whose last close ends its lease.
func (t *ownerTable) find(f *File, id uint64, process proc.ID) (found *owner) {
	for _, o := range t.byName[f.Name] {
		if o.id != id || o.hasEnded() || o.perProcess && o.process.ID != process && process != (proc.ID{}) {
			continue
		} else if o.file == f {
			return o
		} else if !o.borrows() && o.file.Inode == f.Inode {
			found = o
		}
	}
	return found
}

// borrower needs mu.
func (t *ownerTable) borrower(f *File) *owner {
	if i := slices.IndexFunc(t.byName[f.Name], func(o *owner) bool { return o.file == f }); i >= 0 {
		return t.byName[f.Name][i]
	}
	return nil
}

// join counts a call of an owner that exists, and otherwise returns nil. leave must follow.
func (t *ownerTable) join(f *File, id uint64, process proc.ID) *owner {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := t.find(f, id, process)
	if o != nil {
		o.calls++
	}
	return o
}

// enter is join for an owner that may be new.
func (t *ownerTable) enter(ctx context.Context, f *File, id uint64, c caller.Process, wait bool) (*owner, error) {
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
		} else if perProcess && !f.use.byOpen {
			return t.add(f.forProcess(), id, c, true), nil
		}
		other := t.borrower(f)
		if other == nil && f.use.flocks == 0 && (f.use.byOpen || f.holding.Load() == nil) {
			return t.add(f, id, c, perProcess), nil
		}
		// One that has ended is about to leave, so even a try waits for it.
		if err := t.await(ctx, wait || other != nil && other.hasEnded()); err != nil {
			return nil, err
		}
	}
}

// forProcess returns a File whose holders are its taker and what that starts.
func (f *File) forProcess() *File {
	own := f.space.newFile(f.Description, f.Resource())
	own.personal = true
	own.command.Store(f.command.Load())
	own.terms.Store(f.terms.Load())
	return own
}

// add needs mu.
func (t *ownerTable) add(f *File, id uint64, c caller.Process, perProcess bool) *owner {
	o := &owner{
		id: id, process: c.Process, perProcess: perProcess, file: f, calls: 1, locks: map[identity]*fileLocks{},
		turn: make(chan struct{}, 1), poke: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	if t.byName == nil {
		t.byName = map[string][]*owner{}
	}
	t.byName[f.Name] = append(t.byName[f.Name], o)
	return o
}

// await gives mu up until a description's File may have come free.
func (t *ownerTable) await(ctx context.Context, wait bool) error {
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
func (t *ownerTable) wake() {
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

func (t *ownerTable) leave(o *owner) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if o.calls--; o.calls == 0 && (o.hasEnded() || len(o.locks) == 0) {
		t.end(o)
	}
}

// end needs mu, and does not block. A borrowed lease stays with its description.
func (t *ownerTable) end(o *owner) {
	if !o.hasEnded() {
		close(o.ended)
	}
	if clear(o.locks); o.calls > 0 {
		return
	}
	unlist(t.byName, o.file.Name, o)
	if o.borrows() {
		t.wake()
	} else if giveUp := o.file.closeLease(); giveUp != nil {
		go func() { // the session waits for it
			if err := giveUp(); err != nil {
				o.file.space.Log.Error("cannot release", "name", o.file.Name, "error", err)
			}
		}()
	}
}

// claim keeps owners from borrowing a description's File during a call of flock.
func (t *ownerTable) claim(ctx context.Context, f *File, wait bool) (done func(), err error) {
	t.noticeCloses(f.Name)
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.borrower(f) != nil {
		if err := t.await(ctx, wait); err != nil {
			return nil, err
		}
	}
	f.use.byOpen = false
	f.use.flocks++
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		f.use.flocks--
		t.wake()
	}, nil
}
