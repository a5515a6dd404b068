package session

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// hangMemory is how long after one timeout the storage is taken to hang still.
// One cat is three requests, and should not wait T for each.
const hangMemory = 250 * time.Millisecond

// lastKnown is what a lockspace makes do with while its storage is in trouble,
// so that ls answers, and the lock or the read is what fails.
type lastKnown struct {
	mu        sync.Mutex
	resources map[string]lease.Resource // nil until they have been listed
	hang      error
	hungAt    time.Time
}

// note remembers a timeout, and returns the error.
func (k *lastKnown) note(err error) error {
	if errors.Is(err, blockio.ErrTimeout) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.hang, k.hungAt = err, time.Now()
	}
	return err
}

// hanging returns the error of a read that has just timed out.
func (k *lastKnown) hanging() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.hungAt) > hangMemory {
		return nil
	}
	return k.hang
}

func (k *lastKnown) get(name string) (r lease.Resource, ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	r, ok = k.resources[name]
	return r, ok
}

// set forgets the name if r is zero.
func (k *lastKnown) set(name string, r lease.Resource) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if r == (lease.Resource{}) {
		delete(k.resources, name)
	} else if k.resources != nil {
		k.resources[name] = r
	}
}

func (k *lastKnown) list() ([]lease.Resource, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Values(k.resources)), k.resources != nil
}

func (k *lastKnown) replace(list []lease.Resource, times *tree.TimeTable) {
	resources := make(map[string]lease.Resource, len(list))
	for _, r := range list {
		resources[tree.FileName(r.Name())] = r
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.resources = resources
	times.KeepOnly(func(name string) bool { return resources[name] != lease.Resource{} })
}

// remember notes what a name stands for. With a zero r it has gone, and so have its times.
func (s *Space) remember(name string, r lease.Resource) {
	if s.known.set(name, r); r == (lease.Resource{}) {
		s.Times.Forget(name)
	}
}

// inTrouble reports whether it was joined and is no longer, or its storage hangs.
func (s *Space) inTrouble() bool {
	state, session := s.current()
	return !s.retired() && (state.shown() == Failed && session != nil || s.known.hanging() != nil)
}

// Find returns the resource that has the name now, or in trouble last had it.
func (s *Space) Find(name string) (lease.Resource, error) {
	if !tree.IsLegal(name) && len(name) <= lease.MaxResourceName {
		return lease.Resource{}, lease.ErrNotFound
	}
	last, known := s.known.get(name)
	if known && s.inTrouble() {
		return last, nil
	}
	s.releases.settle(removals + name)
	r, err := s.Lockspace.Lookup(tree.DiskName(name))
	switch {
	case err == nil:
		s.remember(name, r)
	case errors.Is(err, lease.ErrNotFound):
		s.remember(name, lease.Resource{})
	case s.RetiredBy(err):
		return r, ErrRetired
	case known:
		s.Log.Warn("cannot look up", "name", name, "error", s.known.note(err))
		return last, nil
	}
	return r, err
}

// Resources lists them as they are now, or in trouble as they last were.
func (s *Space) Resources() ([]lease.Resource, error) {
	if s.inTrouble() {
		if last, known := s.known.list(); known {
			return last, nil
		}
	}
	s.releases.settle(removals)
	list, err := s.Lockspace.Resources()
	if err == nil {
		s.known.replace(list, &s.Times)
	} else if s.RetiredBy(err) {
		return nil, ErrRetired
	} else if last, known := s.known.list(); known {
		s.Log.Warn("cannot list the resources; showing those last seen", "error", s.known.note(err))
		return last, nil
	}
	return list, err
}

// Create returns the resource with that name, making it if there is none.
func (s *Space) Create(ctx context.Context, name string) (r lease.Resource, made bool, err error) {
	err = s.withSession(ctx, func(ctx context.Context, session *session) (err error) {
		r, made, err = session.host.Create(ctx, tree.DiskName(name))
		return err
	})
	if s.remember(name, r); made {
		s.touchDir()
	}
	return r, made, err
}

// Delete removes a resource. For its exclusive holder that is put off until the
// release, and the file's inode is returned: were the name to go at once, it could be
// made again and have a second holder.
func (s *Space) Delete(ctx context.Context, t caller.Thread, name string) (putOff uint64, err error) {
	s.releases.settle(name)
	err = s.withSession(ctx, func(ctx context.Context, session *session) error {
		return session.host.Delete(ctx, tree.DiskName(name))
	})
	if err == nil {
		s.remember(name, lease.Resource{})
		s.touchDir()
	} else if IsHeld(err) {
		return s.deleteAtRelease(t, name)
	}
	return 0, err
}

func (s *Space) deleteAtRelease(t caller.Thread, name string) (inode uint64, err error) {
	r, _ := s.Find(name)
	session, ours := s.grantsOn(r)
	c, err := t.Identify()
	if err != nil || len(ours) != 1 || ours[0].token() == 0 || !ours[0].entry.Covers(c.PID) {
		return 0, ErrBusy
	}
	session.mu.Lock()
	defer session.mu.Unlock()
	if !ours[0].inTable() {
		return 0, ErrBusy
	}
	ours[0].onDeleted = s.touchDir
	return ours[0].inode, nil
}
