package session

import (
	"errors"
	"sync"

	"github.com/leasefs/leasefs/lease"
)

// Editions follows those of a name. An rm on another host may show in nothing
// else: a waiter keeps the resource, or a new one gets its place.
type Editions struct {
	mu      sync.Mutex
	last    lease.Edition
	seen    bool
	changed bool
	failed  bool // the latest look
}

// saw follows a look at the lease. Those can end in any order.
func (e *Editions) saw(edition lease.Edition, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failed = err != nil; e.failed {
		return
	}
	e.seen, e.changed = true, e.changed || e.seen && edition != e.last
	if edition.Compare(e.last) > 0 {
		e.last = edition
	}
}

// now also reports whether the name has shown any other, and whether it is up to date.
func (e *Editions) now() (last lease.Edition, changed, known bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.last, e.changed, e.seen && !e.failed
}

// Seen reports whether there has been a look.
func (e *Editions) Seen() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.seen
}

// Remake tells other hosts of an rm that leaves the name, if this mount holds the lease exclusively.
func (s *Space) Remake(name string) error {
	ours := s.grantsNamed(name)
	if len(ours) != 1 {
		return nil
	} else if err := ours[0].lease.Remake(); ours[0].token() != 0 {
		return err
	}
	return nil
}

// remakeForDeletion is for a lease whose release will drop the value.
func (g *grant) remakeForDeletion() error {
	err := g.lease.Remake()
	if errors.Is(err, lease.ErrDamaged) && g.lease.SetValue(nil) == nil {
		err = g.lease.Remake()
	}
	if err != nil && g.token() == 0 {
		return ErrBusy // it has been given up meanwhile
	}
	return err
}
