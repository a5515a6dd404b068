package session

import (
	"fmt"

	"github.com/leasefs/leasefs/fs/internal/proc"
)

// maxWaiters is for one resource on one mount. Each costs locked memory, and a
// queue this long is a job that is started faster than it runs.
const maxWaiters = 4096

var errTooManyWaiters = fmt.Errorf("%d calls on this mount wait for it already, which is the limit", maxWaiters)

// waiterTable has the calls that wait for a holder.
type waiterTable struct{ lists[*proc.Process] }

func (t *waiterTable) add(name string, p *proc.Process) error {
	if !t.push(name, p, maxWaiters) {
		return errTooManyWaiters
	}
	return nil
}

// Waiters returns the callers on this mount that wait for the file's resource.
func (f *File) Waiters() []*proc.Process { return f.space.waiters.of(f.Name) }
