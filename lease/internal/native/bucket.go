package native

import (
	"context"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// bucket is one that is held, and so not in doubt.
type bucket struct {
	hold
	names   *catalogue
	area    layout.Area
	entries []layout.Entry
}

// withBucket runs change on the bucket of a name, for a caller with those options.
func (h *Host) withBucket(ctx context.Context, name string, above uint64, o grant.Options, change func(*bucket) error) error {
	return h.withBucketAt(ctx, name, h.Set.BucketOf(name), above, o, change)
}

func (h *Host) withBucketAt(ctx context.Context, name string, a layout.Area, above uint64, o grant.Options, change func(*bucket) error) error {
	held, err := h.takeBrief(ctx, fixed(name, a), above, o)
	if err != nil {
		return err
	}
	defer held.release()
	_, entries, err := h.names.entriesOf(store.View{Area: a, Blocks: store.Copy{held.Record()}})
	if err != nil {
		return err
	}
	return change(&bucket{held, h.names, a, entries})
}

func (b *bucket) find(name string) (r grant.Resource, found bool) {
	i := find(b.entries, name)
	if i < 0 {
		return r, false
	}
	dir, _ := split(name)
	return b.names.resourceOf(b.area, dir, b.entries[i]), true
}

// candidates returns an entry for the name in each area that has none.
func (b *bucket) candidates(name string, isDir bool) (unnamed []layout.Entry) {
	dir, base := split(name)
	for i := range b.names.set.Width() {
		if !slices.ContainsFunc(b.entries, func(e layout.Entry) bool { return e.Index == i }) {
			unnamed = append(unnamed, layout.Entry{Index: i, Dir: isDir, Life: b.Token(), Parent: layout.DirectoryOf(dir), Name: base})
		}
	}
	return unnamed
}

// commit is for one change in each hold.
func (b *bucket) commit(entries []layout.Entry) error {
	if err := b.Commit(layout.EncodeBucket(entries)); err != nil {
		return fmt.Errorf("writing a list of names: %w", err)
	}
	b.names.remember(b.area, b.Record().Record.Sum, entries)
	return nil
}
