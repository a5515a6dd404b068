package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/leasefs/leasefs/lease"
)

// Spaces are the lockspaces of a mount.
type Spaces struct {
	mount     Mount
	discovery Discovery

	ctx       context.Context // ends when the mount is to go
	stop      context.CancelCauseFunc
	following sync.Mutex // held while spaces are added or retired
	running   sync.WaitGroup

	mu       sync.Mutex
	spaces   []*Space
	leaveErr error
}

// New returns spaces that are yet to be started.
func New(m Mount, configs []Config, d Discovery) *Spaces {
	all := &Spaces{mount: m, discovery: d}
	all.ctx, all.stop = context.WithCancelCause(context.Background())
	for _, c := range configs {
		all.add(c)
	}
	return all
}

// add gives a lockspace the lowest number that is free.
func (all *Spaces) add(c Config) *Space {
	s := newSpace(all.ctx, all.mount, c)
	if all.discovery.Storage != nil {
		s.relist = all.relist
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	for slices.ContainsFunc(all.spaces, func(o *Space) bool { return o.number == s.number }) {
		s.number++
	}
	for _, o := range all.spaces {
		if o.Name == s.Name {
			s.earlier = append(s.earlier, o.done)
		}
	}
	all.spaces = append(all.spaces, s)
	return s
}

// Start begins to join. Its result waits until leases can be taken, or returns why the
// mount has to be given up.
func (all *Spaces) Start() (joined func() error) {
	all.following.Lock()
	defer all.following.Unlock()
	spaces, joins := all.List(), 0
	outcomes := make(chan error, len(spaces))
	for _, s := range spaces {
		if all.start(s, outcomes); s.Join != nil {
			joins++
		}
	}
	return func() error { return verdict(joins, func(int) error { return <-outcomes }) }
}

// start runs a space until it is retired or the mount ends.
func (all *Spaces) start(s *Space, firstJoin chan<- error) {
	all.running.Go(func() {
		defer close(s.done)
		err := s.live(firstJoin)
		if s.retired() {
			_ = s.Lockspace.Close() // NFS keeps a removed file, under a hidden name, while it is open
		}
		all.mu.Lock()
		defer all.mu.Unlock()
		if s.retired() {
			// A file that is gone cannot always be left, and need not be.
			all.spaces = slices.DeleteFunc(all.spaces, func(o *Space) bool { return o == s })
		} else {
			all.leaveErr = errors.Join(all.leaveErr, err)
		}
	})
}

// Run follows the storage until Stop, or the end of the connection. It returns when
// all holders are gone, with the outcome of leaving.
func (all *Spaces) Run() error {
	conn := all.mount.Conn.Context()
	defer context.AfterFunc(conn, func() { all.stop(context.Cause(conn)) })()
	if all.discovery.Storage != nil {
		all.discovery.Storage.Watch(all.ctx, all.follow)
	}
	<-all.ctx.Done()
	all.follow() // waits for whoever is starting a space; none starts later
	all.running.Wait()
	return all.leaveErr
}

// Stop begins to stop any holders, and then to leave. The cause may be nil.
func (all *Spaces) Stop(cause error) { all.stop(cmp.Or(cause, errUnmounting)) }

// StopUnlessHeld describes the grants that are in the way, if any. It has every lock
// at once, so that none can be made between its look and the Stop.
func (all *Spaces) StopUnlessHeld() (inTheWay []string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range all.spaces {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.session == nil {
			continue
		}
		s.session.mu.Lock()
		defer s.session.mu.Unlock()
		for _, g := range s.session.allGrants() {
			inTheWay = append(inTheWay, lease.Printable(fmt.Sprintf("%s/%s (taken by process %d, %s)", s.Name, g.name, g.taker.PID, g.taker.Command)))
		}
	}
	if len(inTheWay) == 0 {
		all.Stop(nil)
	}
	return inTheWay
}

// List leaves out those that are only on their way out.
func (all *Spaces) List() []*Space {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(all.spaces), (*Space).retired)
}

// Named returns the one that has the name, or nil.
func (all *Spaces) Named(name string) *Space {
	all.mu.Lock()
	defer all.mu.Unlock()
	if i := slices.IndexFunc(all.spaces, func(s *Space) bool { return s.Name == name && !s.retired() }); i >= 0 {
		return all.spaces[i]
	}
	return nil
}

// OrSuccessor runs fn on the lockspace that has s's name now.
func (all *Spaces) OrSuccessor(s *Space, fn func(*Space) error) error {
	for ; s != nil; s = all.Named(s.Name) {
		if s.retired() {
			continue
		}
		if err := fn(s); !s.RetiredBy(err) {
			return err
		}
	}
	return ErrRetired
}
