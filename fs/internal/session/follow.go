package session

import (
	"context"
	"errors"
	"slices"

	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// Discovery has lockspaces come and go with the storage's, unless it is zero. It is
// fs.Discovery, which explains the fields.
type Discovery struct {
	Storage *lease.Storage
	Admit   func(*lease.Lockspace) (Config, bool)
	Create  func(ctx context.Context, name string) (Config, error)
}

// follow makes the mount's lockspaces those that the storage was last seen to have.
func (all *Spaces) follow() {
	all.following.Lock()
	defer all.following.Unlock()
	all.followLocked(nil)
}

// followLocked takes made, if set, in place of asking Admit about its lockspace.
func (all *Spaces) followLocked(made *Config) {
	if all.discovery.Storage == nil {
		return
	}
	now, served := all.discovery.Storage.Lockspaces(), map[*lease.Lockspace]bool{}
	for _, s := range all.List() {
		if served[s.Lockspace] = true; !slices.Contains(now, s.Lockspace) {
			s.Log.Info("the lockspace has gone from the storage")
			s.end(ErrRetired)
		}
	}
	if made != nil {
		served[made.Lockspace] = true
		all.serve(*made)
	}
	for _, ls := range now {
		if served[ls] || all.ctx.Err() != nil {
			continue
		}
		if config, ok := all.discovery.Admit(ls); ok {
			all.serve(config)
		}
	}
}

// serve starts on a lockspace that has appeared, under all.following.
func (all *Spaces) serve(config Config) {
	if all.mount.Fence == nil {
		config.Join = nil
	}
	s := all.add(config)
	s.Log.Info("the lockspace has appeared on the storage")
	all.start(s, nil)
}

// relist looks for files that have come or gone.
func (all *Spaces) relist() {
	all.discovery.Storage.Relist()
	all.follow()
}

// Rescan looks at the whole storage, which reports its own trouble.
func (all *Spaces) Rescan() {
	if all.discovery.Storage != nil {
		_ = all.discovery.Storage.Rescan()
		all.follow()
	}
}

// Lookup is Named, but asks the storage first.
func (all *Spaces) Lookup(name string) *Space {
	s := all.Named(name)
	if s != nil && all.isReplaced(s) {
		all.follow()
		s = all.Named(name)
	}
	if tree.IsLegal(name) && (s == nil || s.hasGone()) {
		all.Rescan()
		s = all.Named(name)
	}
	return s
}

// isReplaced tells of a scan that has not been followed yet, such as that of another lockspace's listing.
func (all *Spaces) isReplaced(s *Space) bool {
	return all.discovery.Storage != nil && !slices.Contains(all.discovery.Storage.Lockspaces(), s.Lockspace)
}

// Editable reports whether Create and Remove may be called.
func (all *Spaces) Editable() bool { return all.discovery.Create != nil }

const createTries = 5

// Create makes a lockspace, and serves it.
func (all *Spaces) Create(ctx context.Context, name string) (*Space, error) {
	// Held throughout, or the new file could be seen, and joined a second time.
	all.following.Lock()
	defer all.following.Unlock()
	if err := context.Cause(all.ctx); err != nil {
		return nil, err
	}
	made, err := all.discovery.Create(ctx, tree.DiskName(name))
	for tries := 1; tries < createTries && errors.Is(err, lease.ErrRemoved); tries++ { // by another host, before we had joined it
		made, err = all.discovery.Create(ctx, tree.DiskName(name))
	}
	if err != nil {
		return nil, err
	}
	all.followLocked(&made)
	return all.Named(name), nil
}

// Remove removes a lockspace that has no resources from the storage.
func (all *Spaces) Remove(ctx context.Context, s *Space) error {
	s.releases.settle(removals)
	err := s.Lockspace.CheckRemove()
	if err == nil {
		err = s.withSession(ctx, func(ctx context.Context, session *session) error { return session.host.RemoveLockspace(ctx) })
	}
	if err == nil {
		all.follow()
	} else if s.RetiredBy(err) || s.hasGone() {
		return ErrRetired
	}
	return err
}
