package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/grant"
)

// MaxDisks is the most disks that one resource can be on.
const MaxDisks = grant.MaxDisks

// Resource is something to take a lease on. It stands for one place on the
// storage, so it does not follow its name through deletion and re-creation.
// Resources are comparable.
type Resource struct{ r grant.Resource }

// Name returns the resource's name. With [Info].Directories that is a path, such as "a/b".
func (r Resource) Name() string { return r.r.Name }

// IsDir reports whether it is a directory, on which no lease can be taken.
func (r Resource) IsDir() bool { return r.r.Dir }

// Resources lists the resources as they are now, each name once, and any directories
// each before what is in it. In sanlock's format, for a part of the storage that cannot be
// read it has those last seen there.
func (ls *Lockspace) Resources() ([]Resource, error) { return resources(ls.format.Resources()) }

func resources(list []grant.Resource, err error) ([]Resource, error) {
	if err != nil {
		return nil, err
	}
	resources := make([]Resource, len(list))
	for i := range list {
		resources[i].r = list[i]
	}
	return resources, nil
}

// Lookup returns the resource that has the name now, whichever host made it. If
// several areas claim the name, the result can be inspected but not acquired.
func (ls *Lockspace) Lookup(name string) (Resource, error) {
	r, err := ls.format.Lookup(name)
	return Resource{r}, err
}

// Create returns the resource with that name, making it for all hosts if there
// is none. Of callers that race, exactly one is told that it was made. It waits
// for the index, which takes 8T + W if a host has died while changing it.
func (h *Host) Create(ctx context.Context, name string) (r Resource, made bool, err error) {
	r.r, made, err = h.format.Create(ctx, name)
	return r, made, err
}

// CreateHeld makes a resource whose first holder is the caller. If the name is
// taken the error is os.ErrExist.
func (h *Host) CreateHeld(ctx context.Context, name string, o AcquireOptions) (l *Lease, err error) {
	if o.Slots != 0 || o.OncePer != 0 {
		return nil, fmt.Errorf("%w: a resource is made held without slots or a period", ErrInvalid)
	} else if err := h.check(o); err != nil {
		return nil, err
	}
	return h.lease(h.format.CreateHeld(ctx, name, o.internal()))
}

// Delete removes the resource with that name, or returns a [*HeldError]. It
// waits for the index as Create does. After another error it may yet take effect.
func (h *Host) Delete(ctx context.Context, name string) error { return h.format.Delete(ctx, name) }

// Remake gives a resource a new [Edition], as if it had been deleted and made again, and
// changes nothing else. It needs no lease, and waits for no holder.
func (h *Host) Remake(ctx context.Context, r Resource) error { return h.format.Remake(ctx, r.r) }

// Delete releases the lease, whatever else happens, and deletes its resource. A
// caller that waits for it or gets in first keeps the resource, as if it had made
// it anew: the value block is empty. Other sharers keep it as it is. Neither is an
// error. It waits for the index as [Host.Delete] does.
func (l *Lease) Delete(ctx context.Context) error {
	err := l.Upgrade(ctx)
	if err == nil {
		if err = l.SetValue(nil); errors.Is(err, ErrNoValue) {
			err = nil
		}
	}
	token := l.Token()
	if err = cmp.Or(l.Release(), err); err == nil {
		err = l.host.format.DeleteAfter(ctx, l.grant.Resource(), token)
	}
	if _, held := errors.AsType[*HeldError](err); err == nil || held || errors.Is(err, ErrNotFound) {
		return nil
	}
	return fmt.Errorf("deleting %q: %w", l.Resource().Name(), err)
}
