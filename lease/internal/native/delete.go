package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/area"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

func (h *Host) Delete(ctx context.Context, name string) error {
	r, err := h.names.lookup(name)
	if err == nil {
		err = cmp.Or(h.names.check(r), h.confirm(ctx, r, grant.Options{}))
	}
	if err == nil {
		err = h.delete(ctx, r, grant.Options{NoWait: true}, func(hold) error { return nil })
	}
	if err != nil {
		return fmt.Errorf("deleting %q: %w", name, cmp.Or(h.grants.Check(), err))
	}
	return nil
}

// errWantedSince spares a resource.
var errWantedSince = errors.New("another caller has had the resource since")

func (h *Host) DeleteAfter(ctx context.Context, r grant.Resource, token uint64) error {
	err := h.delete(ctx, r, grant.Options{NoWait: true}, func(held hold) error {
		if held.LastToken() > token {
			return errWantedSince
		}
		return nil
	})
	if err == errWantedSince {
		return nil
	}
	return err
}

// Remake has a lane of its own, since holders here use their claims outside the grant's turn.
func (h *Host) Remake(ctx context.Context, r grant.Resource) error {
	if err := cmp.Or(h.ls.problem(), h.names.check(r)); err != nil {
		return err
	} else if err := h.confirm(ctx, r, grant.Options{}); err != nil {
		return err
	}
	return h.grants.Remake(ctx, r, h.blocks.NewClaim(areaOf(r), area.Purpose{Life: r.Life}, grant.Process{}), remakeLane)
}

// Rmdir removes a directory that is empty. It waits for those who are creating in it.
func (h *Host) Rmdir(ctx context.Context, name string) error {
	r, err := h.names.lookup(name)
	if err == nil && !r.Dir {
		err = errs.ErrNotDirectory
	} else if err == nil {
		err = h.delete(ctx, r, grant.Options{}, func(hold) error { return h.checkEmpty(ctx, name) })
	}
	if err != nil {
		return fmt.Errorf("removing %q: %w", name, cmp.Or(h.grants.Check(), err))
	}
	return nil
}

// delete ends a life if allow passes, which it asks under the area's lease. If the rest
// fails, whoever wants the resource next finishes that.
func (h *Host) delete(ctx context.Context, r grant.Resource, o grant.Options, allow func(hold) error) error {
	o.Brief = true
	held, err := h.takeNamed(ctx, r, o)
	if err != nil {
		return err
	}
	token := held.Token()
	if err = allow(held); err == nil {
		err = held.End()
	}
	if held.release(); err != nil {
		return err
	}
	return h.unlist(ctx, r, token, grant.Options{})
}

// unlist removes the entry of a life that has ended. With a ballot above the area's, the
// name's next life has higher tokens.
func (h *Host) unlist(ctx context.Context, r grant.Resource, highest uint64, o grant.Options) error {
	if now, err := h.names.lookup(r.Name); errors.Is(err, errs.ErrNotFound) || err == nil && now != r {
		return nil
	}
	return h.withBucket(ctx, r.Name, highest, o, func(b *bucket) error {
		if now, ok := b.find(r.Name); !ok || now != r {
			return nil
		}
		i := find(b.entries, r.Name)
		return b.commit(slices.Concat(b.entries[:i], b.entries[i+1:]))
	})
}

// checkEmpty runs under the directory's lease, so only a commit that was cut short can still add to it.
func (h *Host) checkEmpty(ctx context.Context, dir string) error {
	parent := layout.DirectoryOf(dir)
	check := func(entries []layout.Entry) error {
		if i := slices.IndexFunc(entries, func(e layout.Entry) bool { return e.Parent == parent }); i >= 0 {
			return fmt.Errorf("%w, such as %q", errs.ErrNotEmpty, entries[i].Name)
		}
		return nil
	}
	return h.names.eachBucket(func(v store.View, entries []layout.Entry) error {
		if !v.InDoubt() {
			return check(entries)
		}
		return h.withBucketAt(ctx, dir, v.Area, 0, grant.Options{}, func(b *bucket) error { return check(b.entries) })
	})
}
