package mount

import (
	"fmt"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/storage"
	"github.com/leasefs/leasefs/lease"
	"github.com/leasefs/leasefs/lease/direct"
	"github.com/urfave/cli/v2"
)

// repeated is a flag that may be given many times. The library's would split at commas.
type repeated []string

func (r *repeated) String() string { return strings.Join(*r, " ") }

func (r *repeated) Set(value string) error {
	*r = append(*r, value)
	return nil
}

// readAreas reads -s and -r.
func readAreas(c *cli.Context) (storage.Request, error) {
	a := storage.Request{HostIDs: map[string]int{}}
	for _, text := range *c.Generic("s").(*repeated) {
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
	for _, text := range *c.Generic("r").(*repeated) {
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
