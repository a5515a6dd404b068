package mount

import (
	"fmt"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/storage"
	"github.com/leasefs/leasefs/lease"
	"github.com/leasefs/leasefs/lease/direct"
	"github.com/urfave/cli/v2"
)

// readAreas reads -s and -r.
func readAreas(c *cli.Context) (storage.Request, error) {
	a := storage.Request{HostIDs: map[string]int{}}
	for _, text := range c.StringSlice("s") {
		s, err := direct.ParseLockspace(text)
		if err != nil {
			return a, fmt.Errorf("-s: %w", err)
		}
		if s.Name == "" {
			return a, exit.Usage(fmt.Sprintf("-s %s has no name; write name:host_id:path:offset", text))
		}
		a.Sources.Lockspaces = append(a.Sources.Lockspaces, lease.LockspaceAt{Name: s.Name, Place: lease.Place(s.Place)})
		a.HostIDs[s.Name] = s.HostID
	}
	for _, text := range c.StringSlice("r") {
		r, err := direct.ParseResource(text)
		if err != nil {
			return a, fmt.Errorf("-r: %w", err)
		}
		if r.Shared || r.HasLver {
			return a, exit.Usage(fmt.Sprintf("-r %s ends in a mode or an lver, which belong to one acquisition; leave that out", text))
		}
		at := lease.ResourceAt{Lockspace: r.Lockspace, Name: r.Name}
		for _, disk := range r.Disks {
			at.Disks = append(at.Disks, lease.Place(disk))
		}
		a.Sources.Resources = append(a.Sources.Resources, at)
	}
	return a, nil
}
