package sanlock

import (
	"errors"
	"time"

	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/grant"
)

// newFileDelay is how long a new file gives no lease. It may stand in for one that
// was just removed, whose holders are killed once their hosts have noticed. No
// join is shorter, so this matters only to a file that needs none.
const newFileDelay = 2 * time.Second

// replaced reports whether r has gone, and another resource has its name. A holder
// may remove r's file, but its lease excludes nobody from a new one.
func (ls *Lockspace) replaced(r grant.Resource) bool {
	if ls.names.given[r.Name] == r && !r.Replicated() && r.Place().Device != ls.storage.Device {
		// Nothing looks for such a resource anywhere else.
		return errors.Is(files.BeginCheckReplaced(r.Place().Device, ls.info.IOTimeout)(), files.ErrReplaced)
	}
	if has, err := ls.has(r); has || err != nil {
		return false
	}
	successor, err := ls.Lookup(r.Name)
	return err == nil && successor != r
}
