package native

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/quorum"
)

// catalogue reads the names of a lockspace.
type catalogue struct {
	set *store.Set

	mu sync.Mutex
	// confirmed has the life of each area whose entry is known to have been committed.
	confirmed map[layout.Area]uint64
	// lists spare reading the data of a bucket that has not changed.
	lists map[layout.Area]list
}

type list struct {
	sum     uint64
	entries []layout.Entry // never changed
}

func newCatalogue(set *store.Set) *catalogue {
	return &catalogue{set: set, confirmed: map[layout.Area]uint64{}, lists: map[layout.Area]list{}}
}

// fixed returns the resource of an area that has no entry.
func fixed(name string, a layout.Area) grant.Resource {
	return grant.NewResource(name, quorum.Disk{Offset: int64(a)})
}

func areaOf(r grant.Resource) layout.Area { return layout.Area(r.Place().Offset) }

func (c *catalogue) resourceOf(bucket layout.Area, dir string, e layout.Entry) grant.Resource {
	r := fixed(e.Name, c.set.Named(bucket, e.Index))
	if dir != "" {
		r.Name = dir + "/" + e.Name
	}
	r.Life, r.Dir = e.Life, e.Dir
	return r
}

// checkFound refuses a Resource that no look-up here could have given.
func (c *catalogue) checkFound(r grant.Resource) error {
	if r.Life == 0 || !c.set.IsNamed(areaOf(r)) {
		return fmt.Errorf("%w: resource %q was not found in this lockspace", errs.ErrInvalid, r.Name)
	}
	return nil
}

// check also refuses a directory.
func (c *catalogue) check(r grant.Resource) error {
	if r.Dir {
		return fmt.Errorf("%q %w", r.Name, errs.ErrIsDirectory)
	}
	return c.checkFound(r)
}

func split(name string) (dir, base string) {
	i := strings.LastIndexByte(name, '/')
	return name[:max(i, 0)], name[i+1:]
}

// find returns the index of a path's entry, or -1.
func find(entries []layout.Entry, name string) int {
	dir, base := split(name)
	parent := layout.DirectoryOf(dir)
	return slices.IndexFunc(entries, func(e layout.Entry) bool { return e.Name == base && e.Parent == parent })
}

// entriesOf returns those of a bucket, with the view that they are from.
func (c *catalogue) entriesOf(v store.View) (store.View, []layout.Entry, error) {
	if known := c.listOf(v.Area); known.sum == v.Record().Sum {
		return v, known.entries, nil
	}
	v, data, err := c.set.WithData(v)
	if err != nil {
		return v, nil, fmt.Errorf("a list of names: %w", err)
	}
	entries, err := c.set.DecodeBucket(data)
	if err == nil {
		c.remember(v.Area, v.Record().Sum, entries)
	}
	return v, entries, err
}

func (c *catalogue) listOf(bucket layout.Area) list {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lists[bucket]
}

func (c *catalogue) remember(bucket layout.Area, sum uint64, entries []layout.Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lists[bucket] = list{sum, entries}
}

func (c *catalogue) lookup(name string) (grant.Resource, error) {
	if checkPath(name) != nil {
		return grant.Resource{}, notFound(name)
	}
	if r, ok, err := c.recall(name); err != nil {
		return grant.Resource{}, err
	} else if ok {
		return r, nil
	}
	v, err := c.set.Scan(c.set.BucketOf(name))
	if err != nil {
		return grant.Resource{}, err
	}
	v, entries, err := c.entriesOf(v)
	i := find(entries, name)
	if i < 0 {
		return grant.Resource{}, cmp.Or(err, notFound(name))
	}
	dir, _ := split(name)
	r := c.resourceOf(v.Area, dir, entries[i])
	// A later author has settled the record that made the entry.
	if !v.InDoubt() || r.Life < v.Record().Author {
		c.confirm(r)
	}
	return r, nil
}

// recall finds a confirmed name with one read, if its bucket has not changed. Whatever is done
// with the resource reads its own area, and makes every check.
func (c *catalogue) recall(name string) (r grant.Resource, ok bool, err error) {
	bucket := c.set.BucketOf(name)
	known := c.listOf(bucket)
	i := find(known.entries, name)
	if i < 0 || !c.set.IsLatelySound() {
		return r, false, nil
	}
	dir, _ := split(name)
	if r = c.resourceOf(bucket, dir, known.entries[i]); !c.isConfirmed(r) {
		return r, false, nil
	}
	v, err := c.set.Glance(bucket)
	return r, err == nil && v.Record().Sum == known.sum, onlyTimeout(err)
}

// lookupIfLikely is lookup for a caller that will look again, under the bucket's lease, if the name is not found.
func (c *catalogue) lookupIfLikely(name string) (grant.Resource, error) {
	var entries []layout.Entry
	v, err := c.set.Glance(c.set.BucketOf(name))
	if err == nil {
		_, entries, err = c.entriesOf(v)
	}
	if onlyTimeout(err) != nil || err == nil && find(entries, name) < 0 {
		return grant.Resource{}, cmp.Or(err, notFound(name))
	}
	return c.lookup(name)
}

// onlyTimeout leaves any other failure of a glance for a scan to explain.
func onlyTimeout(err error) error {
	if errors.Is(err, blockio.ErrTimeout) {
		return err
	}
	return nil
}

func notFound(name string) error { return fmt.Errorf("%w: %q", errs.ErrNotFound, name) }

func (c *catalogue) confirm(r grant.Resource) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.confirmed[areaOf(r)] = max(c.confirmed[areaOf(r)], r.Life)
}

func (c *catalogue) isConfirmed(r grant.Resource) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.confirmed[areaOf(r)] == r.Life
}

// eachBucket visits them all, in order.
func (c *catalogue) eachBucket(visit func(store.View, []layout.Entry) error) error {
	return c.set.ScanAll(c.set.Bucket(0), c.set.Bucket(c.set.Buckets()), func(v store.View) error {
		v, entries, err := c.entriesOf(v)
		if err == nil {
			return visit(v, entries)
		} else if c.set.PassesOver(err) {
			return nil
		}
		return err
	})
}

// list returns what is in a directory, in order of name. With deep, each directory
// is followed by what is in it.
func (c *catalogue) list(dir string, deep bool) ([]grant.Resource, error) {
	wanted, children := layout.DirectoryOf(dir), map[layout.Directory][]listed{}
	err := c.eachBucket(func(v store.View, entries []layout.Entry) error {
		for i, e := range entries {
			if deep || e.Parent == wanted {
				children[e.Parent] = append(children[e.Parent], listed{&entries[i], v.Area})
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c.appendTree(nil, children, dir), nil
}

type listed struct {
	*layout.Entry
	bucket layout.Area
}

func (c *catalogue) appendTree(all []grant.Resource, children map[layout.Directory][]listed, dir string) []grant.Resource {
	here := children[layout.DirectoryOf(dir)]
	all = slices.Grow(all, len(here))
	slices.SortFunc(here, func(a, b listed) int { return cmp.Compare(a.Name, b.Name) })
	for _, e := range here {
		r := c.resourceOf(e.bucket, dir, *e.Entry)
		if all = append(all, r); r.Dir {
			all = c.appendTree(all, children, r.Name)
		}
	}
	return all
}
