package store

import (
	"sync"
	"sync/atomic"

	"github.com/leasefs/leasefs/lease/internal/env"
)

// loneHeads is how many scans at once each read the head for themselves, and so wait for no other.
const loneHeads = 2

// headShare lets the other scans of a busy disk have one read of the head between them.
// Any will do that begins after a scan's blocks were read.
type headShare struct {
	lone atomic.Int32
	line env.Line

	mu   sync.Mutex
	next *sharedHead // which has not begun
}

type sharedHead struct {
	done chan struct{}
	err  error
}

// do returns the outcome of a read that began after the call.
func (s *headShare) do(e env.Env, read func() error) error {
	if s.lone.Add(1) <= loneHeads {
		defer s.lone.Add(-1)
		return read()
	}
	s.lone.Add(-1)
	h, first := s.join()
	if !first {
		e.Wait(env.Forever, h.done)
		return h.err
	}
	defer close(h.done)
	h.err = s.line.Do(e, func() error {
		s.begin()
		return read()
	})
	return h.err
}

func (s *headShare) join() (h *sharedHead, first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first = s.next == nil; first {
		s.next = &sharedHead{done: make(chan struct{})}
	}
	return s.next, first
}

// begin leaves those who come from now on to a later read.
func (s *headShare) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next = nil
}
