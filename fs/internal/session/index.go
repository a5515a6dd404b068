package session

import (
	"context"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// indexPatience limits a change to the index. The kernel keeps a directory locked
// meanwhile, so that look-ups and listings there hang beyond the reach of signals.
const indexPatience = 10 * time.Second

var errIndexBusy = fmt.Errorf("gave up after %v; a host may have died while changing the index, so try again after its timeout", indexPatience)

// LimitIndexWait is for a call that changes the index while a directory is locked.
func LimitIndexWait(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, indexPatience, errIndexBusy)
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
