package sanlock

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

func (ls *Lockspace) CheckRemove() error {
	if ls.around == nil || !ls.ours() || ls.info.Offset != 0 {
		return fmt.Errorf("%w: only a lockspace that leasefs made in a directory can be removed", os.ErrPermission)
	}
	if err := ls.around.CheckDirectory(); err != nil {
		return err
	}
	resources, err := ls.Resources()
	if err == nil {
		err = ls.File.Removable(ls.info.IOTimeout)
	}
	if err == nil && len(resources) > 0 {
		err = fmt.Errorf("%w, such as %q", errs.ErrNotEmpty, resources[0].Name)
	}
	return err
}

func (h *Host) RemoveLockspace(ctx context.Context) error {
	ls := h.ls
	err := h.withIndex(ctx, grant.Options{}, func(index *rindex.Editor, l *grant.Lease) error {
		if err := ls.CheckRemove(); err != nil {
			return err
		}
		// If we stall, whoever takes the index over finds this, and cancels the removal.
		if err := index.SetClosed(true); err != nil {
			return err
		}
		held, end := context.WithCancelCause(l.Context())
		err := ls.File.Remove(ls.info.UUID, func() error { return cmp.Or(context.Cause(held), h.grants.Check()) }, ls.info.IOTimeout)
		end(err) // so that a call which has timed out goes no further
		if err != nil {
			_ = ls.cancelRemoval(index) // or else the next change does
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("removing lockspace %q: %w", ls.info.Name, err)
	}
	ls.around.Relist()
	return nil
}
