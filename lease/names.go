package lease

import (
	"fmt"
	"sync"

	"github.com/leasefs/leasefs/lease/internal/rindex"
)

// Resource is something to take a lease on. It stands for one place on the
// storage, so it does not follow its name through deletion and re-creation.
// Resources are comparable.
type Resource struct {
	at rindex.Resource
}

// Name returns the resource's name.
func (r Resource) Name() string { return r.at.Name }

// catalog is where the storage keeps names: an index, or the leaders themselves.
type catalog interface {
	List() ([]rindex.Resource, error)
	Has(rindex.Resource) (bool, error)
}

// names remembers where each name was, so that a look-up reads one sector
// rather than the whole catalog. It is never believed unchecked.
type names struct {
	catalog catalog

	mu    sync.Mutex
	known map[string]rindex.Resource
}

func (n *names) recall(name string) (rindex.Resource, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	r, ok := n.known[name]
	return r, ok
}

func (n *names) remember(r rindex.Resource) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.known == nil {
		n.known = map[string]rindex.Resource{}
	}
	n.known[r.Name] = r
}

// Resources lists the resources as they are now.
func (ls *Lockspace) Resources() ([]Resource, error) {
	list, err := ls.names.catalog.List()
	if err != nil {
		return nil, err
	}
	resources := make([]Resource, len(list))
	known := make(map[string]rindex.Resource, len(list))
	for i, r := range list {
		resources[i], known[r.Name] = Resource{r}, r
	}
	ls.names.mu.Lock()
	defer ls.names.mu.Unlock()
	ls.names.known = known
	return resources, nil
}

// Lookup returns the resource that has the name now, whichever host made it.
func (ls *Lockspace) Lookup(name string) (Resource, error) {
	if err := checkLength("resource name", name, MaxResourceName); err != nil {
		return Resource{}, err
	}
	if r, ok := ls.names.recall(name); ok {
		if has, err := ls.names.catalog.Has(r); has || err != nil {
			return Resource{r}, err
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
	has, err := ls.names.catalog.Has(r.at)
	if err == nil && !has {
		err = fmt.Errorf("%w: %q was deleted", ErrNotFound, r.Name())
	}
	return err
}

func (r Resource) check() error {
	if r == (Resource{}) {
		return fmt.Errorf("%w: the zero Resource", ErrInvalid)
	}
	return nil
}
