package lease

import (
	"context"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// These let the tests put simulated hosts and disks under the API, and look behind it.

func formatDevice(e env.Env, dev blockio.Device, o FormatOptions) error {
	return sanlock.Format(context.Background(), e, dev, func(_, _ int64) error { return nil }, "jobs", format.FormatOptions(o))
}

func open(e env.Env, dev blockio.Device, o Options) (*Lockspace, error) {
	ls, err := sanlock.Open(e, dev, format.Options(o))
	return &Lockspace{format: ls}, err
}

func (ls *Lockspace) sanlock() *sanlock.Lockspace { return ls.format.(*sanlock.Lockspace) }

// give places a resource, as Sources do.
func (ls *Lockspace) give(r Resource) { ls.sanlock().Give(map[string]grant.Resource{r.Name(): r.r}) }

func (h *Host) member() *slots.Member { return h.format.(*sanlock.Host).Member }

func newResource(name string, disks ...quorum.Disk) Resource {
	return Resource{grant.NewResource(name, disks...)}
}

func (r Resource) place() quorum.Disk { return r.r.Place() }
