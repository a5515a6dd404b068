package fs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/fs/internal/holders"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/lease"
)

var (
	errNoGuard    = errors.New("the guard is not running")
	errBlocked    = errors.New("its holder is being stopped, on request or for another lease")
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
	tag      holders.Tag

	// Guarded by fs.mu.
	closed    bool // it is off the board
	lingering bool // its descriptor has let go, but its job is still being stopped
	granted   bool
	since     time.Time
	shared    bool // changes only in its handle's turn
	asked     bool // some host has requested it
	removed   bool // its holder has run rm, and the name goes when it does

	evicting atomic.Bool // its holders are being stopped on request; set under fs.mu
	forced   atomic.Bool // and that was for SIGKILL

	noteMu sync.Mutex
	note   string

	value heldValue
}

// grant records a hold that is about to be handed out. After an error the lease
// has no holder, and is the caller's to release.
func (s *session) grant(h *hold, how holders.Hold) (err error) {
	s.space.fs.mu.Lock()
	defer s.space.fs.mu.Unlock()
	if h.posted, err = s.board.Post(how); err != nil {
		return err
	}
	if err := s.mayGrant(); err != nil {
		s.board.Withdraw(h.posted)
		return err
	}
	s.holds[h.resource], h.granted = append(s.holds[h.resource], h), true
	h.since = time.Now()
	h.heed()
	return nil
}

// mayGrant returns, under fs.mu, why a holder could not be protected now.
func (s *session) mayGrant() error {
	switch err := s.stopped(); {
	case err != nil:
		return err
	case !s.guarded():
		return errNoGuard
	case s.space.fs.unfed.Load():
		return errNoWatchdog
	}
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

// linger keeps, under fs.mu, a hold on the board that its descriptor has let go of.
func (h *hold) linger() {
	h.lingering = true
	h.session.board.Linger(h.posted)
}

// blocked reports whether the holder is being stopped, for whichever lease.
func (h *hold) blocked() bool {
	return h.evicting.Load() || h.session.board.Blocked(h.inode)
}

// drop ends a hold whose descriptor was closed or else unlocked. It does not
// block: the caller runs the release. While holders are being stopped that is
// refused or put off, since their descendants may outlive the descriptor.
func (h *hold) drop(closed bool) (release func() error, err error) {
	s := h.session
	s.space.fs.mu.Lock()
	defer s.space.fs.mu.Unlock()
	switch err := s.stopped(); {
	case err != nil && closed && !h.closed:
		h.linger() // the loss may be why it was closed, and its holders are still to be stopped
		return nil, err
	case err != nil:
		return nil, err
	case !h.blocked():
	case closed:
		return h.putOff(), nil
	case len(s.holds[h.resource]) == 1:
		return nil, errBlocked
	default:
		// The block may be another sharer's, who keeps other hosts out in any case.
		later := h.putOff()
		return func() error {
			go func() { s.space.status(later(), syscall.ENOLCK, "release", fileName(h.resource.Name())) }()
			return nil
		}, nil
	}
	h.close()
	if s.holds[h.resource] = slices.DeleteFunc(s.holds[h.resource], func(o *hold) bool { return o == h }); len(s.holds[h.resource]) == 0 {
		delete(s.holds, h.resource)
	}
	s.calls.Add(1)
	settled := s.space.beginClosing(fileName(h.resource.Name()))
	giveUp := h.lease.Release
	if h.removed {
		giveUp = h.remover()
	} else if closed {
		giveUp = h.lease.Close
	}
	return func() error {
		defer s.calls.Done()
		defer settled()
		return giveUp()
	}, nil
}

// putOff makes the hold linger, under fs.mu, and returns what releases it in the
// end. The session waits for that, since it uses the board.
func (h *hold) putOff() (release func() error) {
	h.linger()
	h.session.calls.Add(1)
	return func() error {
		defer h.session.calls.Done()
		return h.dropLater()
	}
}

// dropLater releases a blocked hold when it may. A session that ends first sees to it.
func (h *hold) dropLater() error {
	for ; h.blocked(); time.Sleep(blockPoll) {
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
		return errTooBig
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

// token is 0 unless the hold is exclusive and good.
func (h *hold) token() uint64 {
	if h.lost() != nil || h.lease.Context().Err() != nil {
		return 0
	}
	return h.lease.Token()
}

// holdsOn returns this mount's holds on r, oldest first. Only sharers can be several.
func (s *space) holdsOn(r lease.Resource) []*hold {
	s.fs.mu.Lock()
	defer s.fs.mu.Unlock()
	if s.session == nil {
		return nil
	}
	return slices.Clone(s.session.holds[r])
}
