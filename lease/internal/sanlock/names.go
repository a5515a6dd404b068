package sanlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// newFileDelay is how long a new file gives no lease. It may stand in for one that
// was just removed, whose holders are killed once their hosts have noticed. No
// join is shorter, so this matters only to a file that needs none.
const newFileDelay = 2 * time.Second

// SetFound takes the result of a scan. Where there is an index, it has the last word.
func (ls *Lockspace) SetFound(resources []grant.Resource, rival error) {
	found := make(map[string][]grant.Resource, len(resources))
	for _, r := range resources {
		if !ls.indexed(r) {
			found[r.Name] = append(found[r.Name], r)
		}
	}
	ls.names.mu.Lock()
	defer ls.names.mu.Unlock()
	readyAt := map[grant.Resource]time.Duration{}
	for _, r := range resources {
		if at, ok := ls.names.readyAt[r]; ok {
			readyAt[r] = at
		} else if ls.names.found != nil && r.Place().Device != ls.storage.Device && !slices.Contains(ls.names.found[r.Name], r) {
			readyAt[r] = ls.env.Now() + newFileDelay
			ls.names.appeared.Add(1)
		}
	}
	ls.names.found, ls.names.readyAt, ls.names.rival = found, readyAt, rival
}

func (ls *Lockspace) scanner(dev blockio.Device) rindex.Scanner {
	return rindex.Scanner{Device: dev, Timeout: ls.info.IOTimeout}
}

// scanOwnDevice is the rescan of a lockspace that was opened by itself.
func (ls *Lockspace) scanOwnDevice() error {
	areas, err := ls.scanner(ls.storage.Device).Scan(context.Background(), nil)
	if err != nil {
		return err
	}
	var found []grant.Resource
	for _, a := range rindex.Shown(areas) {
		if a.Kind == rindex.ResourceArea && a.Lockspace == ls.info.Name {
			found = append(found, grant.NewResource(a.Name, quorum.Disk{Device: ls.storage.Device, Offset: a.Offset}))
		}
	}
	ls.SetFound(found, nil)
	return nil
}

// claims returns what had the name when last seen, without I/O.
func (ls *Lockspace) claims(name string) (claims []grant.Resource) {
	if ls.index != nil {
		for _, offset := range ls.index.Recall(name) {
			claims = append(claims, ls.resourceOf(rindex.Resource{Name: name, Offset: offset}))
		}
	}
	claims = append(claims, ls.names.foundAs(name)...)
	if given, ok := ls.names.given[name]; ok {
		claims = slices.Insert(slices.DeleteFunc(claims, func(r grant.Resource) bool { return includes(given, r.Place()) }), 0, given)
	}
	return claims
}

// includes reports whether an area that was seen by itself is one of r's copies.
func includes(r grant.Resource, area quorum.Disk) bool {
	return slices.ContainsFunc(r.Copies(), func(d quorum.Disk) bool {
		if late, ok := d.Device.(*files.Late); ok {
			d.Device = late.File()
		}
		return d == area
	})
}

// standing returns those of the claims that still stand.
func (ls *Lockspace) standing(claims []grant.Resource) (standing []grant.Resource, err error) {
	for _, r := range claims {
		has, err := ls.has(r)
		if err != nil {
			return nil, err
		}
		if has {
			standing = append(standing, r)
		}
	}
	return standing, nil
}

// has reads at most one sector, and reports whether r still exists. It touches
// none of several disks, since one may hang; the ballot checks their names.
func (ls *Lockspace) has(r grant.Resource) (bool, error) {
	if r.Replicated() {
		return true, nil
	}
	if file, ok := r.Place().Device.(*files.File); ok && file != ls.File {
		if err := file.Check(ls.info.IOTimeout); errors.Is(err, files.ErrRemoved) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	switch {
	case ls.indexed(r):
		return ls.index.Has(entryOf(r))
	case ls.names.given[r.Name] == r:
		return true, nil
	case !slices.Contains(ls.names.foundAs(r.Name), r):
		return false, nil
	}
	return ls.scanner(r.Place().Device).Has(ls.info.Name, entryOf(r))
}

func (ls *Lockspace) loadIndex(unlessWithin time.Duration) error {
	n, now := &ls.names, ls.env.Now()
	n.mu.Lock()
	recent := n.loaded && now-n.loadedAt < unlessWithin
	n.mu.Unlock()
	if ls.index == nil || recent {
		return nil
	}
	if err := ls.index.Load(); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.loaded, n.loadedAt = true, now
	return nil
}

func (ls *Lockspace) Resources() ([]grant.Resource, error) {
	if err := ls.Check(); err != nil {
		return nil, err
	}
	if err := ls.loadIndex(0); err != nil {
		return nil, err
	}
	if ls.names.rescan != nil {
		// A Storage has told of its own trouble, which may be with other lockspaces' files.
		if err := ls.names.rescan(); err != nil && ls.around == nil {
			return nil, err
		}
	}
	var names []string
	if ls.index != nil {
		for _, e := range ls.index.RecallAll() {
			names = append(names, e.Name)
		}
	}
	ls.names.mu.Lock()
	others := slices.Collect(maps.Keys(ls.names.found))
	ls.names.mu.Unlock()
	others = slices.AppendSeq(others, maps.Keys(ls.names.given))
	slices.Sort(others)
	names = append(names, others...)

	list, seen := make([]grant.Resource, 0, len(names)), make(map[string]bool, len(names))
	for _, name := range names {
		if claims := ls.claims(name); len(claims) > 0 && !seen[name] {
			list, seen[name] = append(list, claims[0]), true
		}
	}
	return list, nil
}

func (ls *Lockspace) Lookup(name string) (grant.Resource, error) { return ls.lookup(name, 0) }

// lookup believes a read of the index that is younger than memory.
func (ls *Lockspace) lookup(name string, memory time.Duration) (grant.Resource, error) {
	if err := format.CheckLength("resource name", name, MaxResourceName); err != nil {
		return grant.Resource{}, err
	}
	check := ls.beginCheck()
	standing, err := ls.standing(ls.claims(name))
	if err := check(); err != nil {
		return grant.Resource{}, err
	}
	if len(standing) == 0 && err == nil {
		// With an index, a name that is not there is about to be made, and that must
		// stay cheap. Without, it is worth a scan.
		var trouble error
		if ls.index != nil {
			err = ls.loadIndex(memory)
		} else if ls.names.rescan != nil {
			trouble = ls.names.rescan()
		}
		if err == nil {
			standing, err = ls.standing(ls.claims(name))
		}
		if len(standing) == 0 {
			err = cmp.Or(err, trouble, fmt.Errorf("%w: %q", errs.ErrNotFound, name))
		}
	}
	if err != nil {
		return grant.Resource{}, err
	}
	return standing[0], nil
}

// checkExists fails if r has been deleted, or the whole lockspace has, or if r is
// only one of a resource's disks.
func (ls *Lockspace) checkExists(r grant.Resource) error {
	check := ls.beginCheck()
	has, err := ls.has(r)
	if err == nil && has {
		err = ls.checkWhole(r, 0)
	}
	removed := check()
	if err == nil && !has {
		return fmt.Errorf("%w: %q was deleted", errs.ErrNotFound, r.Name)
	}
	if errors.Is(err, blockio.ErrTimeout) {
		return err
	} else if err != nil && removed == nil {
		removed = ls.Check() // on NFS, a file that has just been removed gives I/O errors
	}
	return cmp.Or(removed, err)
}
