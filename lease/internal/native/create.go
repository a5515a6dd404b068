package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

func (h *Host) Create(ctx context.Context, name string) (r grant.Resource, made bool, err error) {
	return h.create(ctx, name, false, func(grant.Resource) error { return nil })
}

// Mkdir gives os.ErrExist if the name is taken.
func (h *Host) Mkdir(ctx context.Context, name string) (grant.Resource, error) {
	r, made, err := h.create(ctx, name, true, func(grant.Resource) error { return nil })
	if err == nil && !made {
		err = errExists(name)
	}
	return r, err
}

func errExists(name string) error { return fmt.Errorf("creating %q: %w", name, os.ErrExist) }

func (h *Host) CreateHeld(ctx context.Context, name string, o grant.Options) (*grant.Lease, error) {
	var held hold
	o.NoWait = true
	_, made, err := h.create(ctx, name, false, func(r grant.Resource) (err error) {
		held, err = h.take(ctx, r, 0, o)
		return err
	})
	if err == nil && !made {
		err = errExists(name)
	}
	if err = cmp.Or(err, h.grants.Check()); err != nil && held.lease != nil {
		held.release()
		return nil, err
	}
	return held.lease, err
}

// create calls prepare before the name shows. If that gives an *errs.HeldError, it tries another area.
func (h *Host) create(ctx context.Context, name string, isDir bool, prepare func(grant.Resource) error) (r grant.Resource, made bool, err error) {
	if err := checkPath(name); err != nil {
		return r, false, err
	}
	// A name that exists needs no lease, and so no wait for one.
	if r, err := h.names.lookupIfLikely(name); !errors.Is(err, errs.ErrNotFound) {
		return r, false, cmp.Or(h.grants.Check(), err)
	}
	dir, _ := split(name)
	parent, err := h.holdParent(ctx, dir)
	if err == nil {
		defer parent.release()
		err = h.withBucket(ctx, name, 0, grant.Options{}, func(b *bucket) (err error) {
			var found bool
			if r, found = b.find(name); !found {
				r, err = b.add(name, isDir, prepare)
			}
			if made = !found; err == nil {
				h.names.confirm(r)
			}
			return err
		})
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = fmt.Errorf("%w: %w", errs.ErrFull, err)
	}
	if err != nil {
		return grant.Resource{}, false, fmt.Errorf("creating %q: %w", name, err)
	}
	return r, made, nil
}

func (b *bucket) add(name string, isDir bool, prepare func(grant.Resource) error) (r grant.Resource, err error) {
	dir, _ := split(name)
	err = fmt.Errorf("%w: the lockspace was made for %d; leasefs convert --resources makes room", errs.ErrFull, b.names.set.Resources)
	for _, e := range b.candidates(name, isDir) {
		r = b.names.resourceOf(b.area, dir, e)
		// A host that has yet to learn of a deletion may be claiming the area.
		if err = prepare(r); err == nil {
			return r, b.commit(slices.Concat(b.entries, []layout.Entry{e}))
		} else if !isHeld(err) {
			break
		}
	}
	return r, err
}

// holdParent keeps a directory from being removed.
func (h *Host) holdParent(ctx context.Context, dir string) (hold, error) {
	if dir == "" {
		return h.holdRoot(ctx)
	}
	for {
		r, err := h.names.lookup(dir)
		if err != nil {
			return hold{}, err
		} else if !r.Dir {
			return hold{}, fmt.Errorf("%q %w", dir, errs.ErrNotDirectory)
		}
		// It may have been made again since.
		if held, err := h.takeNamed(ctx, r, grant.Options{Shared: true, Brief: true}); !errors.Is(err, errs.ErrNotFound) {
			return held, err
		}
	}
}
