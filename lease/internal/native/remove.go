package native

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

var root = fixed("/", layout.RootArea)

func (ls *Lockspace) CheckRemove() error {
	if ls.Directory == nil || ls.File() == nil {
		return fmt.Errorf("%w: only a lockspace that leasefs made in a directory can be removed", os.ErrPermission)
	}
	if err := ls.Directory.CheckDirectory(); err != nil {
		return err
	}
	resources, err := ls.List("")
	if err == nil {
		err = ls.File().Removable(ls.last().set.Timeout)
	}
	if err == nil && len(resources) > 0 {
		err = fmt.Errorf("%w, such as %q", errs.ErrNotEmpty, resources[0].Name)
	}
	return err
}

func (h *Host) RemoveLockspace(ctx context.Context) error {
	err := h.ls.CheckRemove()
	if err == nil {
		err = h.withRoot(ctx, func(held hold) error { return h.removeFile(ctx, held) })
	}
	if err != nil {
		return fmt.Errorf("removing lockspace %q: %w", h.Set.Name, err)
	}
	h.ls.Directory.Relist()
	return nil
}

func (h *Host) removeFile(ctx context.Context, held hold) error {
	if err := h.checkEmpty(ctx, ""); err != nil {
		return err
	}
	// If we stall, whoever takes the root over finds this, and cancels the removal.
	if err := held.End(); err != nil {
		return err
	}
	ours, end := context.WithCancelCause(held.lease.Context())
	err := h.ls.File().Remove(format.UUID(h.Set.UUID), func() error { return cmp.Or(context.Cause(ours), h.grants.Check()) }, h.Set.Timeout)
	end(err) // so that a call which has timed out goes no further
	return err
}

// withRoot runs fn with the root to itself, once no earlier removal can still succeed.
func (h *Host) withRoot(ctx context.Context, fn func(hold) error) error {
	held, err := h.takeBrief(ctx, root, 0, grant.Options{})
	if err != nil {
		return err
	}
	defer held.release()
	if held.Record().Record.Ended {
		if err := h.cancelRemoval(held); err != nil {
			return fmt.Errorf("a removal of the lockspace was cut short: %w", err)
		}
	}
	return fn(held)
}

func (h *Host) cancelRemoval(held hold) error {
	file := h.ls.File()
	if file == nil {
		return files.ErrNotRemovable
	} else if err := file.Removable(h.Set.Timeout); err != nil {
		return cmp.Or(h.ls.Check(), fmt.Errorf("create a resource through a mount of its directory: %v", err))
	} else if err := file.CancelRemoval(format.UUID(h.Set.UUID), h.Set.Timeout); err != nil {
		return err
	} else if err := h.ls.Check(); err != nil {
		return err
	}
	return held.Commit(nil)
}

// holdRoot keeps the lockspace from being removed.
func (h *Host) holdRoot(ctx context.Context) (hold, error) {
	for {
		held, err := h.take(ctx, root, 0, grant.Options{Shared: true, Brief: true})
		if err != nil || !held.Record().Record.Ended {
			return held, err
		}
		held.release()
		if err := h.withRoot(ctx, func(hold) error { return nil }); err != nil {
			return hold{}, err
		}
	}
}
