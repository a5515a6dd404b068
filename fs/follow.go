package fs

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/lease"
)

// Discovery has a mount follow its storage, so that lockspaces come and go.
type Discovery struct {
	// Storage is where the mount's lockspaces came from.
	Storage *lease.Storage
	// Admit says how to serve a lockspace that appears, or with false to leave it
	// out. A mount that joins nothing at first only ever browses.
	Admit func(*lease.Lockspace) (Lockspace, bool)
	// Create, if set, serves mkdir at the top, through [lease.Storage.Create].
	Create func(ctx context.Context, name string) (Lockspace, error)
}

const (
	// fileCheck is how often a lockspace looks whether its file is still there.
	fileCheck = time.Second
	// checkPatience is how long a look-up of its directory waits for the same.
	checkPatience = 500 * time.Millisecond
)

var errRetired = errors.New("the lockspace is no longer on the storage")

// follow makes the mount's lockspaces those that the storage was last seen to have.
func (f *fileSystem) follow() {
	f.following.Lock()
	defer f.following.Unlock()
	f.followLocked(nil)
}

// followLocked takes made, if set, in place of asking Admit about its lockspace.
func (f *fileSystem) followLocked(made *Lockspace) {
	if f.discovery == nil {
		return
	}
	now, served := f.discovery.Storage.Lockspaces(), map[*lease.Lockspace]bool{}
	for _, s := range f.listSpaces() {
		if served[s.ls] = true; !slices.Contains(now, s.ls) {
			s.log.Info("the lockspace has gone from the storage")
			s.retire(errRetired)
		}
	}
	if made != nil {
		served[made.Lockspace] = true
		f.serve(*made)
	}
	for _, ls := range now {
		if served[ls] || f.ctx.Err() != nil {
			continue
		}
		if config, ok := f.discovery.Admit(ls); ok {
			f.serve(config)
		}
	}
}

// serve starts on a lockspace that has appeared, under f.following.
func (f *fileSystem) serve(config Lockspace) {
	if f.readOnly {
		config.Join = nil
	}
	s := f.addSpace(config)
	s.log.Info("the lockspace has appeared on the storage")
	f.start(s, func(error) {})
}

// addSpace gives a lockspace the lowest number that is free.
func (f *fileSystem) addSpace(config Lockspace) *space {
	s := newSpace(f, config)
	f.mu.Lock()
	defer f.mu.Unlock()
	for slices.ContainsFunc(f.spaces, func(o *space) bool { return o.number == s.number }) {
		s.number++
	}
	for _, o := range f.spaces {
		if o.name == s.name {
			s.earlier = append(s.earlier, o.done)
		}
	}
	f.spaces = append(f.spaces, s)
	return s
}

// start runs a space until it is retired or the mount ends.
func (f *fileSystem) start(s *space, ready func(error)) {
	f.running.Go(func() {
		defer close(s.done)
		err := s.run(ready)
		f.mu.Lock()
		defer f.mu.Unlock()
		if s.retired() {
			// A file that is gone cannot always be left, and need not be.
			f.spaces = slices.DeleteFunc(f.spaces, func(o *space) bool { return o == s })
		} else {
			f.leaveErr = errors.Join(f.leaveErr, err)
		}
	})
}

// listSpaces leaves out those that are only on their way out.
func (f *fileSystem) listSpaces() []*space {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.spaces), (*space).retired)
}

func (f *fileSystem) spaceNamed(name string) *space {
	f.mu.Lock()
	defer f.mu.Unlock()
	if i := slices.IndexFunc(f.spaces, func(s *space) bool { return s.name == name && !s.retired() }); i >= 0 {
		return f.spaces[i]
	}
	return nil
}

// rescan looks at the whole storage, which reports its own trouble.
func (f *fileSystem) rescan() {
	if f.discovery != nil {
		_ = f.discovery.Storage.Rescan()
		f.follow()
	}
}

func (s *space) retired() bool { return context.Cause(s.ctx) == errRetired }

// retiredBy reports whether err came of the lockspace's having gone for good, and
// sees to it that the mount knows.
func (s *space) retiredBy(err error) bool {
	removed := errors.Is(err, lease.ErrRemoved) || errors.Is(err, syscall.ESTALE) // as NFS puts it
	if d := s.fs.discovery; d != nil && removed && !s.retired() {
		d.Storage.Relist()
		s.fs.follow()
	}
	return err != nil && s.retired()
}

// orSuccessor runs fn on the lockspace that has s's name now. Like a resource's,
// a directory's node stands for a name.
func (s *space) orSuccessor(fn func(*space) error) error {
	for ; s != nil; s = s.fs.spaceNamed(s.name) {
		if s.retired() {
			continue
		}
		if err := fn(s); !s.retiredBy(err) {
			return err
		}
	}
	return errRetired
}

// watchFile fails the host once its file has been removed or replaced: another
// host could take the same leases in a new one.
func (s *space) watchFile() {
	for s.sleep(fileCheck) {
		err := s.ls.Check()
		if s.unreachable.Store(err != nil); !errors.Is(err, lease.ErrRemoved) {
			continue
		}
		s.fs.mu.Lock()
		session := s.session
		held := session != nil && len(session.holds) > 0
		s.fs.mu.Unlock()
		if (held || !s.retiredBy(err)) && session != nil {
			session.host.Abandon(err)
		}
	}
}

// hasGone asks the storage, but does not wait for one that hangs: .status must answer.
func (s *space) hasGone() bool {
	if s.fs.discovery == nil || s.unreachable.Load() {
		return s.retired()
	}
	answer := make(chan error, 1)
	go func() { answer <- s.ls.Check() }()
	select {
	case err := <-answer:
		return s.retiredBy(err)
	case <-time.After(checkPatience):
		s.unreachable.Store(true)
		return false
	}
}
