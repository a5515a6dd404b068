package session

import (
	"context"
	"errors"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fcntl"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/lease"
)

// taker is a File as a [fcntl.Taker].
type taker struct{ f *File }

func (t taker) Lock(ctx context.Context, by caller.Thread, shared, wait bool) (func(), error) {
	return t.f.lock(ctx, by, modeIf(shared), wait, keepShare)
}

func (t taker) Unlock(ctx context.Context, by caller.Thread) error { return t.f.unlock(ctx, by) }
func (t taker) Holds() bool                                        { return t.f.holding.Load() != nil }
func (t taker) Waits() bool                                        { return t.f.waiting.Load() && !t.Holds() }

func (t taker) ShowWaiter(p *proc.Process) (end func(), err error) {
	waiters := &t.f.space.waiters
	return func() { waiters.remove(t.f.Name, p) }, waiters.add(t.f.Name, p)
}

func (t taker) ForProcess() fcntl.Taker {
	own := t.f.space.newFile(t.f.Description, t.f.Resource())
	own.personal = true
	own.command.Store(t.f.command.Load())
	own.terms.Store(t.f.terms.Load())
	return taker{own}
}

func (t taker) Close() {
	if giveUp := t.f.closeLease(); giveUp != nil {
		go func() { // the session waits for it
			if err := giveUp(); err != nil {
				t.f.space.Log.Error("cannot release", "name", t.f.Name, "error", err)
			}
		}()
	}
}

func modeIf(shared bool) Mode {
	if shared {
		return Shared
	}
	return Exclusive
}

// openForFcntl follows an open that has succeeded.
func (f *File) openForFcntl(by caller.Thread) {
	o := fcntl.Opening{Name: f.Name, Inode: f.Inode, Flags: f.Flags, By: by, Took: f.OpenTakes(), Removals: f.Removals}
	if f.Editions != nil {
		o.Edition = new(f.space.editionAtOpen(f.Name, f.Editions))
	}
	f.fcntl = f.space.locks.Open(o, taker{f})
}

// LockRange is F_SETLK and its kin.
func (f *File) LockRange(ctx context.Context, c fcntl.Call, m Mode, wait bool) (Receipt, error) {
	return f.fcntl.Lock(ctx, c, m == Shared, wait)
}

// UnlockRange is F_UNLCK.
func (f *File) UnlockRange(ctx context.Context, c fcntl.Call) error {
	err := f.fcntl.Unlock(ctx, c)
	if err == nil {
		f.space.releases.settle(f.Name)
	}
	return err
}

// Owners is as in package fcntl.
func (f *File) Owners() []*proc.Process { return f.space.locks.Owners(f.Name) }

// Rival is F_GETLK. It returns nil if no holder is in the way.
func (f *File) Rival(c fcntl.Call, m Mode) (*fcntl.Rival, error) {
	s := f.space
	own, rival := f.fcntl.LookUp(c)
	if rival != nil {
		return rival, nil
	}
	var holds *holding
	if own != nil {
		holds = own.(taker).f.holding.Load()
	}
	grants := s.grantsNamed(f.Name)
	for _, g := range grants {
		if (holds == nil || g.grant != holds.grant) && (m == Exclusive || g.mode == Exclusive) {
			return &fcntl.Rival{Shared: g.mode == Shared, PID: g.taker.PID}, nil
		}
	}
	status, err := s.inspectName(f.Name)
	if err != nil || status.Problem != nil {
		return nil, errors.Join(err, status.Problem)
	}
	switch others := len(otherHosts(status, grants)) > 0; {
	case len(status.Pins) > 0, others && (status.State == lease.Exclusive || status.Slots > 0):
		return &fcntl.Rival{}, nil
	case others && m == Exclusive:
		return &fcntl.Rival{Shared: true}, nil
	}
	return nil, nil
}
