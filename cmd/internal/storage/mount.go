package storage

import (
	"context"
	"errors"

	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
)

// Mount returns a server, and what to close after it.
func (r *Request) Mount(ctx context.Context, options fs.Options) (*fs.Server, Opened, error) {
	open := r.open
	if r.Create != "" {
		open = r.openOrCreate
	}
	for again := r.Create != ""; ; again = false {
		o, err := open(ctx)
		var server *fs.Server
		if err == nil {
			options.Discovery = r.discovery(o.storage)
			server, err = fs.Mount(ctx, r.Mountpoint, o.lockspaces, options)
		}
		if err == nil {
			return server, o, nil
		}
		// Another --create may have formatted it under us.
		if o.Close(); !again || !errors.Is(err, lease.ErrNotLockspace) {
			return nil, Opened{}, err
		}
	}
}

func (r *Request) discovery(storage *lease.Storage) *fs.Discovery {
	if storage == nil {
		return nil
	}
	d := &fs.Discovery{Storage: storage, Admit: r.admit}
	if r.UUID == "" {
		d.Create = func(ctx context.Context, name string) (fs.Lockspace, error) {
			return r.makeLockspace(ctx, storage, name)
		}
	}
	return d
}
