package fs

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/leasefs/leasefs/fs/internal/holders"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/lease"
)

var (
	errNoGuard    = errors.New("the guard is not running")
	errPinned     = errors.New("its holder is being stopped for another lease")
	errNoWatchdog = errors.New("the watchdog cannot be fed")
)

// hold is a lease that has been granted to an open file description.
type hold struct {
	session  *session
	lease    *lease.Lease
	resource lease.Resource
	taker    proc.Process
	posted   int // its number on the board
	inode    uint64

	// Guarded by fs.mu.
	closed    bool // it is off the board
	lingering bool // its descriptor is closed, but another lockspace is still stopping its job

	noteMu sync.Mutex
	note   string
}

// grant records a hold that is about to be handed out. After an error the lease
// has no holder, and is the caller's to release.
func (s *session) grant(h *hold, how holders.Hold) (err error) {
	s.space.fs.mu.Lock()
	defer s.space.fs.mu.Unlock()
	if h.posted, err = s.board.Post(how); err != nil {
		return err
	}
	err = s.stopped()
	if err == nil && !s.guarded() {
		err = errNoGuard
	}
	if err == nil && s.space.fs.unfed.Load() {
		err = errNoWatchdog
	}
	if err != nil {
		s.board.Remove(h.posted)
		return err
	}
	s.holds[h.resource] = h
	return nil
}

// stopped returns, under fs.mu, why no lease may be granted or released now.
func (s *session) stopped() error {
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	if s.board.Stopping() {
		return errGuardActed
	}
	return s.host.Health().Err
}

// answered notes that the taker has its reply.
func (h *hold) answered() {
	s := h.session
	s.space.fs.mu.Lock()
	defer s.space.fs.mu.Unlock()
	if !h.closed {
		s.board.Answered(h.posted)
	}
}

// lost returns why the hold is no longer good, if it is not.
func (h *hold) lost() error { return h.session.host.Health().Err }

func (h *hold) onBoard() bool { return !h.closed }
func (h *hold) open() bool    { return !h.closed && !h.lingering }

// close takes the hold off the board, under fs.mu.
func (h *hold) close() {
	if !h.closed {
		h.closed = true
		h.session.board.Remove(h.posted)
	}
}

// pinned reports whether the holder is being stopped, for whichever lockspace.
func (h *hold) pinned() bool {
	f := h.session.space.fs
	return f.pins.Pinned(f.conn.Device, h.inode)
}

// drop ends a hold whose descriptor was closed or else unlocked. It does not
// block: the caller runs the release. While holders are being stopped that is
// refused or put off, since their descendants may outlive the descriptor.
func (h *hold) drop(closed bool) (release func() error, err error) {
	s := h.session
	s.space.fs.mu.Lock()
	defer s.space.fs.mu.Unlock()
	switch err := s.stopped(); {
	case err != nil && closed:
		h.close()
		return nil, err
	case err != nil:
		return nil, err
	case !h.pinned():
	case !closed:
		return nil, errPinned
	default:
		h.lingering = true
		s.board.Linger(h.posted)
		return h.dropLater, nil
	}
	h.close()
	delete(s.holds, h.resource)
	s.calls.Add(1)
	settled := s.space.beginClosing(fileName(h.resource.Name()))
	return func() error {
		defer s.calls.Done()
		defer settled()
		return h.lease.Release()
	}, nil
}

// dropLater releases a pinned hold when it may. A session that ends first sees to it.
func (h *hold) dropLater() error {
	for ; h.pinned(); time.Sleep(pinPoll) {
		if h.session.ctx.Err() != nil {
			return nil
		}
	}
	if release, err := h.drop(true); err == nil {
		return release()
	}
	return nil
}

// editNote changes the note to what edit makes of it.
func (h *hold) editNote(edit func(string) string) error {
	h.noteMu.Lock()
	defer h.noteMu.Unlock()
	note := edit(h.note)
	if len(note) > lease.MaxNote {
		return errNoteFull
	}
	if note == h.note {
		return nil
	}
	if err := h.lease.SetNote(note); err != nil {
		return err
	}
	h.note = note
	return nil
}

// holdOn returns this mount's hold on r, or nil.
func (s *space) holdOn(r lease.Resource) *hold {
	s.fs.mu.Lock()
	defer s.fs.mu.Unlock()
	if s.session == nil {
		return nil
	}
	return s.session.holds[r]
}
