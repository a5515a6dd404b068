package lease

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// names remembers where resources were, beside the index's own memory, so that a
// look-up reads one sector. Nothing here is believed unchecked.
type names struct {
	// given are those that the caller has placed, by name.
	given map[string]Resource
	// rescan brings found up to date. It is nil if only an index can have resources.
	rescan func() error
	// appeared counts the resources that have turned up in other files.
	appeared atomic.Uint64

	mu       sync.Mutex
	found    map[string][]Resource      // by their leaders
	readyAt  map[Resource]time.Duration // of those that have appeared in other files
	rival    error                      // set while another area claims the lockspace's name
	loaded   bool
	loadedAt time.Duration // when the latest read of the index began
}

func (n *names) rivalry() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.rival
}

func (n *names) foundAs(name string) []Resource {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.found[name]
}

// setFound takes the result of a scan. Where there is an index, it has the last word.
func (ls *Lockspace) setFound(resources []Resource, rival error) {
	found := make(map[string][]Resource, len(resources))
	for _, r := range resources {
		if !ls.indexed(r) {
			found[r.name] = append(found[r.name], r)
		}
	}
	ls.names.mu.Lock()
	defer ls.names.mu.Unlock()
	readyAt := map[Resource]time.Duration{}
	for _, r := range resources {
		if at, ok := ls.names.readyAt[r]; ok {
			readyAt[r] = at
		} else if ls.names.found != nil && r.place().Device != ls.storage.Device && !slices.Contains(ls.names.found[r.name], r) {
			readyAt[r] = ls.env.Now() + newFileDelay
			ls.names.appeared.Add(1)
		}
	}
	ls.names.found, ls.names.readyAt, ls.names.rival = found, readyAt, rival
}

func (n *names) ready(r Resource) time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.readyAt[r]
}

func (ls *Lockspace) resourceOf(e rindex.Resource) Resource {
	return newResource(e.Name, quorum.Disk{Device: ls.index.Device, Offset: e.Offset})
}

func (r Resource) entry() rindex.Resource {
	return rindex.Resource{Name: r.name, Offset: r.place().Offset}
}

func (r Resource) replicated() bool { return r.disks[1].Device != nil }

// indexed reports whether r is in an area that the index hands out.
func (ls *Lockspace) indexed(r Resource) bool {
	return ls.index != nil && !r.replicated() && r.place().Device == ls.index.Device && ls.index.Covers(r.place().Offset)
}

// claims returns what had the name when last seen, without I/O.
func (ls *Lockspace) claims(name string) (claims []Resource) {
	if ls.index != nil {
		for _, offset := range ls.index.Recall(name) {
			claims = append(claims, ls.resourceOf(rindex.Resource{Name: name, Offset: offset}))
		}
	}
	claims = append(claims, ls.names.foundAs(name)...)
	if given, ok := ls.names.given[name]; ok {
		claims = slices.Insert(slices.DeleteFunc(claims, given.includes), 0, given)
	}
	return claims
}

// includes reports whether an area that was seen by itself is one of r's copies.
func (r Resource) includes(area Resource) bool {
	return slices.ContainsFunc(r.copies(), func(d quorum.Disk) bool {
		if late, ok := d.Device.(*files.Late); ok {
			d.Device = late.File()
		}
		return d == area.place()
	})
}

// standing returns those of the claims that still stand.
func (ls *Lockspace) standing(claims []Resource) (standing []Resource, err error) {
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
func (ls *Lockspace) has(r Resource) (bool, error) {
	if r.replicated() {
		return true, nil
	}
	if file, ok := r.place().Device.(*files.File); ok && file != ls.file {
		if err := file.Check(ls.info.IOTimeout); errors.Is(err, ErrRemoved) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	switch {
	case ls.indexed(r):
		return ls.index.Has(r.entry())
	case ls.names.given[r.name] == r:
		return true, nil
	case !slices.Contains(ls.names.foundAs(r.name), r):
		return false, nil
	}
	return ls.scanner(r.place().Device).Has(ls.info.Name, r.entry())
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

// Resources lists the resources as they are now, each name once. For a part of
// the storage that cannot be read, it has those last seen there.
func (ls *Lockspace) Resources() ([]Resource, error) {
	if err := ls.Check(); err != nil {
		return nil, err
	}
	if err := ls.loadIndex(0); err != nil {
		return nil, err
	}
	if ls.names.rescan != nil {
		// A Storage has told of its own trouble, which may be with other lockspaces' files.
		if err := ls.names.rescan(); err != nil && ls.owner == nil {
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

	list, seen := make([]Resource, 0, len(names)), make(map[string]bool, len(names))
	for _, name := range names {
		if claims := ls.claims(name); len(claims) > 0 && !seen[name] {
			list, seen[name] = append(list, claims[0]), true
		}
	}
	return list, nil
}

// Lookup returns the resource that has the name now, whichever host made it. If
// several areas claim the name, the result can be inspected but not acquired.
func (ls *Lockspace) Lookup(name string) (Resource, error) { return ls.lookup(name, 0) }

// lookup believes a read of the index that is younger than memory.
func (ls *Lockspace) lookup(name string, memory time.Duration) (Resource, error) {
	if err := checkLength("resource name", name, MaxResourceName); err != nil {
		return Resource{}, err
	}
	check := ls.beginCheck()
	standing, err := ls.standing(ls.claims(name))
	if err := check(); err != nil {
		return Resource{}, err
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
			err = cmp.Or(err, trouble, fmt.Errorf("%w: %q", ErrNotFound, name))
		}
	}
	if err != nil {
		return Resource{}, err
	}
	return standing[0], nil
}

// checkExists fails if r has been deleted, or the whole lockspace has, or if r is
// only one of a resource's disks.
func (ls *Lockspace) checkExists(r Resource) error {
	check := ls.beginCheck()
	has, err := ls.has(r)
	if err == nil && has {
		err = ls.checkWhole(r, 0)
	}
	removed := check()
	if err == nil && !has {
		return fmt.Errorf("%w: %q was deleted", ErrNotFound, r.Name())
	}
	if errors.Is(err, blockio.ErrTimeout) {
		return err
	} else if err != nil && removed == nil {
		removed = ls.Check() // on NFS, a file that has just been removed gives I/O errors
	}
	return cmp.Or(removed, err)
}
