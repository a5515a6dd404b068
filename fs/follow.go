package fs

import (
	"context"
	"errors"
	"slices"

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
		if s.retired() {
			_ = s.ls.Close() // NFS keeps a removed file, under a hidden name, while it is open
		}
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
