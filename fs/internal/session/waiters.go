package session

import (
	"fmt"
	"slices"
	"sync"

	"github.com/leasefs/leasefs/fs/internal/proc"
)

// maxWaiters is for one resource on one mount. Each costs locked memory, and a
// queue this long is a job that is started faster than it runs.
const maxWaiters = 4096

var errTooManyWaiters = fmt.Errorf("%d calls on this mount wait for it already, which is the limit", maxWaiters)

// waiterTable has the calls that wait for a holder, by file name.
type waiterTable struct {
	mu     sync.Mutex
	byName map[string][]*proc.Process
}

func (t *waiterTable) add(name string, p *proc.Process) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.byName[name]) >= maxWaiters {
		return errTooManyWaiters
	}
	if t.byName == nil {
		t.byName = map[string][]*proc.Process{}
	}
	t.byName[name] = append(t.byName[name], p)
	return nil
}

func (t *waiterTable) remove(name string, p *proc.Process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	unlist(t.byName, name, p)
}

func (t *waiterTable) of(name string) []*proc.Process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.byName[name])
}

func (t *waiterTable) count() (n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, waiters := range t.byName {
		n += len(waiters)
	}
	return n
}
