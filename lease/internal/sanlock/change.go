package sanlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// LookupMemory is how long a look-up that found nothing serves a creation, which
// then need not read the whole index again.
const LookupMemory = 250 * time.Millisecond

func (h *Host) Create(ctx context.Context, name string) (r grant.Resource, made bool, err error) {
	return h.create(ctx, name, func(rindex.Resource) error { return nil }, func() {})
}

func (h *Host) CreateHeld(ctx context.Context, name string, o grant.Options) (l *grant.Lease, err error) {
	_, made, err := h.create(ctx, name, func(r rindex.Resource) (err error) {
		o.NoWait = false
		l, err = h.TakeUnlisted(ctx, h.ls.resourceOf(r), o)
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
		if err = h.grants.Check(); err != nil {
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
func (h *Host) create(ctx context.Context, name string, prepare func(rindex.Resource) error, undo func()) (r grant.Resource, made bool, err error) {
	if err := checkResourceName(name); err != nil {
		return grant.Resource{}, false, err
	}
	if r, err := h.ls.lookup(name, LookupMemory); !errors.Is(err, errs.ErrNotFound) {
		return r, false, err
	}
	err = h.withIndex(ctx, grant.Options{}, func(index *rindex.Editor, _ *grant.Lease) error {
		if offsets := index.Recall(name); len(offsets) > 0 {
			r = h.ls.resourceOf(rindex.Resource{Name: name, Offset: offsets[0]})
			return nil
		}
		if err := h.ls.checkNothingUnread(); err != nil {
			return err
		}
		// Other hosts that were given the area would not lock a new one.
		if given, ok := h.ls.names.given[name]; ok {
			return fmt.Errorf("%w: it is given as %s, but the index has no entry for that, or the file has gone", errs.ErrUnsupported, given.Place().String())
		}
		entry, err := index.Create(rindex.New{Name: name, NumHosts: h.ls.info.Hosts, Creator: h.Owner().Host, Reserved: h.ls.givenOffsets()}, prepare)
		if r, made = h.ls.resourceOf(entry), true; err != nil {
			undo()
		}
		return err
	})
	if err != nil {
		return grant.Resource{}, false, fmt.Errorf("creating %q: %w", name, err)
	}
	return r, made, nil
}

// checkNothingUnread refuses a creation while the name may belong to a resource
// in storage that has never been read. A lockspace that leasefs made is taken to
// have none outside its index, so that one bad file does not stop all the others.
func (ls *Lockspace) checkNothingUnread() error {
	ls.names.mu.Lock()
	scattered := len(ls.names.found) > 0
	ls.names.mu.Unlock()
	if ls.around == nil || ls.ours() && !scattered {
		return nil
	}
	if err := ls.around.Unread(); err != nil {
		return fmt.Errorf("it may exist in storage that has not been read: %v", err)
	}
	return nil
}

// givenOffsets returns where given resources begin and end on the index's device.
// One that is not aligned lies in two areas.
func (ls *Lockspace) givenOffsets() (offsets []int64) {
	for _, r := range ls.names.given {
		for _, d := range r.Copies() {
			if includes(r, quorum.Disk{Device: ls.index.Device, Offset: d.Offset}) {
				offsets = append(offsets, d.Offset, d.Offset+ls.info.Align-1)
			}
		}
	}
	return offsets
}

func (h *Host) Delete(ctx context.Context, name string) error {
	err := h.withIndex(ctx, grant.Options{}, func(index *rindex.Editor, _ *grant.Lease) error {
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

func (h *Host) DeleteAfter(ctx context.Context, r grant.Resource, token uint64) error {
	err := h.withIndex(ctx, grant.Options{}, func(index *rindex.Editor, _ *grant.Lease) error {
		if err := h.ls.checkExists(r); err != nil {
			return err
		}
		return h.delete(ctx, index, r, token)
	})
	if errors.Is(err, errWantedSince) {
		return nil
	}
	return err
}

func (h *Host) Remake(ctx context.Context, r grant.Resource) error {
	if err := h.ls.usable(r); err != nil {
		return err
	} else if err := h.ls.checkExists(r); err != nil {
		return err
	}
	return h.grants.Remake(ctx, r, h.newClaim(r, grant.Options{}, purpose{}), 0)
}

// delete spares a resource that has had a ballot since the lver after, if that is set.
func (h *Host) delete(ctx context.Context, index *rindex.Editor, r grant.Resource, after uint64) error {
	if !h.ls.indexed(r) {
		return errs.ErrNoIndex
	}
	if err := cmp.Or(h.ls.usable(r), index.CheckDelete(entryOf(r))); err != nil {
		return err
	}
	o := grant.Options{NoWait: true, Brief: true}
	c := h.newClaim(r, o, purpose{deleting: true, after: after})
	l, err := c.take(ctx, o)
	if err != nil {
		return err
	}
	// The resource has ended. If the rest fails, whoever wants it next finishes that.
	defer l.Release()
	if err := index.Delete(entryOf(r), l.Token()); err != nil {
		return err
	}
	_ = c.Clear() // an area gives no lease without its entry
	return nil
}

// withIndex runs change with the index's lease, on the index as it is under that.
// o is for a caller that may not wait, or wants to know when it does.
func (h *Host) withIndex(ctx context.Context, o grant.Options, change func(*rindex.Editor, *grant.Lease) error) error {
	if h.ls.index == nil {
		return cmp.Or(h.ls.BadIndex, errs.ErrNoIndex)
	}
	if err := h.ls.names.rivalry(); err != nil {
		return err
	}
	index := *h.ls.index
	if file, ok := index.Device.(*files.File); ok && file != h.ls.File {
		if err := file.Check(h.ls.info.IOTimeout); err != nil {
			return fmt.Errorf("the index: %w", err)
		}
	}
	index.Device = h.Gate(index.Device)
	o.Brief = true
	c := h.newClaim(h.ls.resourceOf(index.Lease()), o, purpose{unlisted: true})
	l, err := c.take(ctx, o)
	if err != nil {
		// On NFS, a file that has been removed gives I/O errors.
		if gone := h.ls.Check(); errors.Is(gone, files.ErrRemoved) {
			return gone
		}
		return err
	}
	// The change stands or falls by itself, and a release that fails is retried.
	defer l.Release()
	if err := h.ls.Check(); err != nil {
		return err
	}
	editor, err := index.Edit(c.Claim)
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

// cancelRemoval opens an index that was closed for a removal, under its lease.
func (ls *Lockspace) cancelRemoval(index *rindex.Editor) error {
	if ls.File == nil {
		return files.ErrNotRemovable
	}
	if err := ls.File.Removable(ls.info.IOTimeout); err != nil {
		return cmp.Or(ls.Check(), fmt.Errorf("create a resource through a mount of its directory: %v", err))
	}
	if err := ls.File.CancelRemoval(ls.info.UUID, ls.info.IOTimeout); err != nil {
		return err
	}
	if err := ls.Check(); err != nil {
		return err
	}
	return index.SetClosed(false)
}
