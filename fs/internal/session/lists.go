package session

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/leasefs/leasefs/fs/internal/lists"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// listTable has a list for each path. The zero value is empty.
type listTable[V comparable] struct {
	mu     sync.Mutex
	byName map[string][]V
}

// push adds an item unless the list has as many as the limit, and reports whether it did.
func (l *listTable[V]) push(name string, item V, limit int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.byName[name]) >= limit {
		return false
	} else if l.byName == nil {
		l.byName = map[string][]V{}
	}
	l.byName[name] = append(l.byName[name], item)
	return true
}

func (l *listTable[V]) remove(name string, item V) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lists.Remove(l.byName, name, item)
}

func (l *listTable[V]) of(name string) []V {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.byName[name])
}

func (l *listTable[V]) count() (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, list := range l.byName {
		n += len(list)
	}
	return n
}

// removals begins no path. To settle it is to wait for all the names that are
// going with their leases, and with a name after it, for that one.
const removals = "/"

// releaseTable has the releases that have begun, by path. With it a call never
// sees a lease held whose descriptor was closed before the call was made.
type releaseTable struct{ listTable[chan struct{}] }

// begin makes settle wait, for any of the names, until the result is called.
func (t *releaseTable) begin(names ...string) (end func()) {
	done := make(chan struct{})
	for _, name := range names {
		t.push(name, done, math.MaxInt)
	}
	return func() {
		for _, name := range names {
			t.remove(name, done)
		}
		close(done)
	}
}

func (t *releaseTable) settle(name string) {
	for _, done := range t.of(name) {
		<-done
	}
}

// maxWaiters is for one resource on one mount. Each costs locked memory, and a
// queue this long is a job that is started faster than it runs.
const maxWaiters = 4096

var errTooManyWaiters = fmt.Errorf("%d calls on this mount wait for it already, which is the limit", maxWaiters)

// waiterTable has the calls that wait for a holder.
type waiterTable struct{ listTable[*proc.Process] }

func (t *waiterTable) add(name string, p *proc.Process) error {
	if !t.push(name, p, maxWaiters) {
		return errTooManyWaiters
	}
	return nil
}
