package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/queue"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// lookupMemory is how long a look-up that found nothing serves a creation, which
// then need not read the whole index again.
const lookupMemory = 250 * time.Millisecond

// Create returns the resource with that name, making it for all hosts if there
// is none. Of callers that race, exactly one is told that it was made. It waits
// for the index, which takes 8T + W if a host has died while changing it.
func (h *Host) Create(ctx context.Context, name string) (r Resource, made bool, err error) {
	return h.create(ctx, name, func(rindex.Resource) error { return nil }, func() {})
}

// CreateHeld makes a resource whose first holder is the caller. If the name is
// taken the error is os.ErrExist.
func (h *Host) CreateHeld(ctx context.Context, name string, o AcquireOptions) (l *Lease, err error) {
	_, made, err := h.create(ctx, name, func(r rindex.Resource) (err error) {
		l, err = h.acquire(ctx, &turn{resource: h.ls.resourceOf(r), patient: true, unlisted: true}, o)
		return err
	}, func() {
		if l != nil {
			_ = l.Release() // retried if it fails
			l = nil
		}
	})
	if err == nil && !made {
		err = fmt.Errorf("creating %q: %w", name, os.ErrExist)
	}
	// The lease was won before the entry was written, which can take any time.
	if err == nil {
		if err = h.check(); err != nil {
			_ = l.Release() // the host is out, so this writes nothing
			l = nil
		}
	}
	if err == nil {
		h.ls.observer(name)(l.Token(), nil)
	}
	return l, err
}

// create calls undo after a failure, while the area is still nobody else's to format.
func (h *Host) create(ctx context.Context, name string, prepare func(rindex.Resource) error, undo func()) (r Resource, made bool, err error) {
	if err := checkResourceName(name); err != nil {
		return Resource{}, false, err
	}
	if r, err := h.ls.lookup(name, lookupMemory); !errors.Is(err, ErrNotFound) {
		return r, false, err
	}
	err = h.withIndex(ctx, func(index *rindex.Editor, _ *Lease) error {
		if offsets := index.Recall(name); len(offsets) > 0 {
			r = h.ls.resourceOf(rindex.Resource{Name: name, Offset: offsets[0]})
			return nil
		}
		if err := h.ls.checkNothingUnread(); err != nil {
			return err
		}
		// Other hosts that were given the area would not lock a new one.
		if given, ok := h.ls.names.given[name]; ok {
			return fmt.Errorf("%w: it is given as %s, but the index has no entry for that, or the file has gone", ErrUnsupported, describe(given.place()))
		}
		entry, err := index.Create(rindex.New{Name: name, NumHosts: h.ls.info.Hosts, Creator: h.member.Owner().Host, Reserved: h.ls.givenOffsets()}, prepare)
		if r, made = h.ls.resourceOf(entry), true; err != nil {
			undo()
		}
		return err
	})
	if err != nil {
		return Resource{}, false, fmt.Errorf("creating %q: %w", name, err)
	}
	return r, made, nil
}

// Delete removes the resource with that name, or returns a [*HeldError]. It
// waits for the index as Create does. After another error it may yet take effect.
func (h *Host) Delete(ctx context.Context, name string) error {
	err := h.withIndex(ctx, func(index *rindex.Editor, _ *Lease) error {
		r, err := h.ls.Lookup(name)
		if err != nil {
			return err
		}
		return h.delete(ctx, index, r, 0)
	})
	if err != nil {
		return fmt.Errorf("deleting %q: %w", name, err)
	}
	return nil
}

// Delete releases the lease, whatever else happens, and deletes its resource. A
// caller that waits for it or gets in first keeps the resource, as if it had made
// it anew: the value block is empty. Other sharers keep it as it is. Neither is an
// error. It waits for the index as [Host.Delete] does.
func (l *Lease) Delete(ctx context.Context) error {
	err := l.Upgrade(ctx)
	if err == nil {
		if err = l.SetValue(nil); errors.Is(err, ErrNoValue) {
			err = nil
		}
	}
	token := l.Token()
	if err = cmp.Or(l.Release(), err); err == nil {
		err = l.host.withIndex(ctx, func(index *rindex.Editor, _ *Lease) error {
			if err := l.host.ls.checkExists(l.resource); err != nil {
				return err
			}
			return l.host.delete(ctx, index, l.resource, token)
		})
	}
	if _, held := errors.AsType[*HeldError](err); err == nil || held || errors.Is(err, errWantedSince) || errors.Is(err, ErrNotFound) {
		return nil
	}
	return fmt.Errorf("deleting %q: %w", l.resource.name, err)
}

// delete spares a resource that has had a ballot since the lver after, if that is set.
func (h *Host) delete(ctx context.Context, index *rindex.Editor, r Resource, after uint64) error {
	if !h.ls.indexed(r) {
		return ErrNoIndex
	}
	if err := cmp.Or(h.ls.usable(r), index.CheckDelete(r.entry())); err != nil {
		return err
	}
	l, err := h.acquire(ctx, &turn{resource: r, brief: true, deleting: true, after: after}, AcquireOptions{})
	if err != nil {
		return err
	}
	// The resource has ended. If the rest fails, whoever wants it next finishes that.
	defer l.Release()
	if err := index.Delete(r.entry(), l.token); err != nil {
		return err
	}
	_ = l.claim.Clear() // an area gives no lease without its entry
	return nil
}

// finishDeletion sees through the deletion of a resource that has a tombstone. It
// returns ErrNotFound once that is done, and nil if Acquire should start over.
func (h *Host) finishDeletion(ctx context.Context, r Resource, o AcquireOptions) error {
	if err := h.ls.checkExists(r); err != nil {
		return err
	}
	err := h.withIndexIf(ctx, AcquireOptions{NoWait: o.NoWait, Waiting: o.Waiting}, func(index *rindex.Editor, _ *Lease) error {
		if err := h.ls.checkExists(r); err != nil {
			return err
		}
		// The name may have been made again, in the same area.
		if found, err := h.ls.area(r).Inspect(); err != nil || !found.Ended {
			return err
		}
		return h.delete(ctx, index, r, 0)
	})
	if gone := h.ls.checkExists(r); gone != nil {
		return gone
	}
	held, isHeld := errors.AsType[*HeldError](err)
	switch {
	case isHeld && o.NoWait:
		return &HeldError{Resource: r.name, HostID: held.HostID, Generation: held.Generation}
	case isHeld: // by callers that have yet to find the tombstone
		return h.sleepUntil(ctx, h.ls.env.Now()+env.Jitter(h.ls.env, queue.MaxPoll))
	case err != nil:
		return fmt.Errorf("resource %q: finishing its deletion: %w", r.name, err)
	}
	return nil
}

// withIndex runs change with the index's lease, on the index as it is under that.
func (h *Host) withIndex(ctx context.Context, change func(*rindex.Editor, *Lease) error) error {
	return h.withIndexIf(ctx, AcquireOptions{}, change)
}

// withIndexIf is withIndex for a caller that may not wait, or wants to know when it does.
func (h *Host) withIndexIf(ctx context.Context, o AcquireOptions, change func(*rindex.Editor, *Lease) error) error {
	if h.ls.index == nil {
		return cmp.Or(h.ls.badIndex, ErrNoIndex)
	}
	if err := h.ls.names.rivalry(); err != nil {
		return err
	}
	index := *h.ls.index
	if file, ok := index.Device.(*files.File); ok && file != h.ls.file {
		if err := file.Check(h.ls.info.IOTimeout); err != nil {
			return fmt.Errorf("the index: %w", err)
		}
	}
	index.Device = h.member.Gate(index.Device)
	l, err := h.acquire(ctx, &turn{resource: h.ls.resourceOf(index.Lease()), patient: !o.NoWait, brief: true, unlisted: true}, o)
	if err != nil {
		// On NFS, a file that has been removed gives I/O errors.
		if gone := h.ls.Check(); errors.Is(gone, ErrRemoved) {
			return gone
		}
		return err
	}
	// The change stands or falls by itself, and a release that fails is retried.
	defer l.Release()
	if err := h.ls.Check(); err != nil {
		return err
	}
	editor, err := index.Edit(l.claim)
	if err != nil {
		return err
	}
	if editor.Closed() {
		if err := h.ls.cancelRemoval(editor); err != nil {
			return fmt.Errorf("a removal of the lockspace was cut short: %w", err)
		}
	}
	return change(editor, l)
}
