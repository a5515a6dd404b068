package lease

import (
	"fmt"
	"sync"

	"github.com/leasefs/leasefs/lease/internal/paxos"
	"github.com/leasefs/leasefs/lease/internal/rindex"
)

// catalog is where the storage keeps names: an index, or the leaders themselves.
type catalog interface {
	List() ([]Resource, error)
	Has(Resource) (bool, error)
}

// ownDevice is a catalog of resources on the lockspace's own device.
type ownDevice struct {
	ls      *Lockspace
	entries interface {
		List() ([]rindex.Resource, error)
		Has(rindex.Resource) (bool, error)
	}
}

func (c ownDevice) List() ([]Resource, error) {
	entries, err := c.entries.List()
	resources := make([]Resource, len(entries))
	for i, e := range entries {
		resources[i] = c.ls.resourceOf(e)
	}
	return resources, err
}

func (c ownDevice) Has(r Resource) (bool, error) { return c.entries.Has(r.entry()) }

func (ls *Lockspace) resourceOf(e rindex.Resource) Resource {
	return newResource(e.Name, paxos.Disk{Device: ls.storage.Device, Offset: e.Offset})
}

func (r Resource) entry() rindex.Resource {
	return rindex.Resource{Name: r.name, Offset: r.place().Offset}
}

// names remembers where each name was, so that a look-up reads one sector
// rather than the whole catalog. It is never believed unchecked.
type names struct {
	catalog catalog

	mu    sync.Mutex
	known map[string]Resource
}

func (n *names) recall(name string) (Resource, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	r, ok := n.known[name]
	return r, ok
}

func (n *names) remember(r Resource) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.known == nil {
		n.known = map[string]Resource{}
	}
	n.known[r.name] = r
}

// Resources lists the resources as they are now.
func (ls *Lockspace) Resources() ([]Resource, error) {
	list, err := ls.names.catalog.List()
	if err != nil {
		return nil, err
	}
	known := make(map[string]Resource, len(list))
	for _, r := range list {
		known[r.name] = r
	}
	ls.names.mu.Lock()
	defer ls.names.mu.Unlock()
	ls.names.known = known
	return list, nil
}

// Lookup returns the resource that has the name now, whichever host made it.
func (ls *Lockspace) Lookup(name string) (Resource, error) {
	if err := checkLength("resource name", name, MaxResourceName); err != nil {
		return Resource{}, err
	}
	if r, ok := ls.names.recall(name); ok {
		if has, err := ls.names.catalog.Has(r); has || err != nil {
			return r, err
		}
	}
	resources, err := ls.Resources()
	if err != nil {
		return Resource{}, err
	}
	for _, r := range resources {
		if r.Name() == name {
			return r, nil
		}
	}
	return Resource{}, fmt.Errorf("%w: %q", ErrNotFound, name)
}

// checkExists reads the catalog, and fails if r has been deleted.
func (ls *Lockspace) checkExists(r Resource) error {
	has, err := ls.names.catalog.Has(r)
	if err == nil && !has {
		err = fmt.Errorf("%w: %q was deleted", ErrNotFound, r.Name())
	}
	return err
}

// usable returns why r cannot be read or locked, without I/O.
func (ls *Lockspace) usable(r Resource) error {
	if r == (Resource{}) {
		return fmt.Errorf("%w: the zero Resource", ErrInvalid)
	}
	// Through two devices for one file, a host would run two ballots in one dblock.
	if r.place().Device != ls.storage.Device {
		return fmt.Errorf("%w: resource %q was found through another Lockspace", ErrInvalid, r.name)
	}
	return nil
}
