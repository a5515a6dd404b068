package fs

import (
	"cmp"
	"context"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/lease"
)

// mode is how a lease is held.
type mode int

const (
	exclusiveMode mode = iota
	sharedMode
)

// convert changes the mode of a handle's hold, in the handle's turn.
func (f *fileSystem) convert(ctx context.Context, in *fuse.InHeader, h *handle, to mode, wait bool) error {
	hold := h.hold.Load()
	switch {
	case hold.shared == (to == sharedMode):
		return nil
	case to == sharedMode:
		return hold.downgrade()
	}
	if c, err := threadOf(in).Identify(); err != nil {
		return err
	} else if !h.writable() && !f.mayWrite(c) {
		return errDenied
	}
	h.node.space.settle(h.node.name)
	began := time.Now()
	if err := hold.upgrade(ctx); !wait || !isHeld(err) {
		h.node.space.tally.count(exclusiveMode, time.Since(began), false, err)
		return f.touchIfGranted(h, err)
	}
	// Two sharers that kept their holds while waiting would wait for each other.
	if err := f.letGo(in, h); err != nil {
		return err
	}
	return f.takeByName(ctx, in, h, exclusiveMode, true)
}

// downgrade lets other hosts in, so like a release it is refused while the
// holders are being stopped.
func (h *hold) downgrade() error {
	h.value.mu.Lock()
	defer h.value.mu.Unlock()
	s := h.session
	s.space.fs.mu.Lock()
	err := s.stopped()
	if err == nil && h.blocked() {
		err = errBlocked
	}
	if err == nil {
		h.shared = true
		s.calls.Add(1)
	}
	s.space.fs.mu.Unlock()
	if err != nil {
		return err
	}
	defer s.calls.Done()
	err = h.lease.Downgrade()
	return cmp.Or(err, h.noteMode())
}

func (h *hold) upgrade(ctx context.Context) error {
	return h.session.space.withSession(ctx, func(ctx context.Context, s *session) error {
		s.space.fs.mu.Lock()
		err := s.mayGrant()
		h.asked = false // that was for an earlier grant
		s.space.fs.mu.Unlock()
		if s != h.session {
			err = lease.ErrNotJoined
		}
		if err != nil {
			return err
		}
		if err := h.lease.Upgrade(ctx); err != nil {
			return err
		}
		return h.noteMode()
	})
}

// noteMode records the mode that a conversion ended in, and returns why the
// hold must not be relied on, if the session has begun to stop meanwhile.
func (h *hold) noteMode() error {
	shared := h.lease.Token() == 0
	h.session.space.fs.mu.Lock()
	defer h.session.space.fs.mu.Unlock()
	h.shared = shared
	h.heed()
	return h.session.stopped()
}
