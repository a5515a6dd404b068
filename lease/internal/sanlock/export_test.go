package sanlock

import (
	"context"

	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

func (h *Host) WithIndex(change func(*rindex.Editor) error) error {
	return h.withIndex(context.Background(), grant.Options{}, func(index *rindex.Editor, _ *grant.Lease) error { return change(index) })
}

func (h *Host) Lockspace() *Lockspace      { return h.ls }
func (ls *Lockspace) Index() *rindex.Index { return ls.index }
