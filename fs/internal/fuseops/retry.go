package fuseops

import (
	"maps"
	"sync"
	"time"
)

// retryState says whether a thread's open has had its one ESTALE, and why.
type retryState int

const (
	firstTry retryState = iota
	retryOpening
	retryCreating
)

// retryMemory is how long the kernel may take to come back. It need not: the
// thread can be killed, or find that the name is gone.
const retryMemory = 5 * time.Second

type retryKey struct {
	tid         uint32
	space, name string
}

// keyOf goes by names, since the lockspace may be another one when the kernel comes back.
func keyOf(tid uint32, p place) retryKey { return retryKey{tid, p.space.Name, p.Name} }

type retry struct {
	state retryState
	at    time.Time
}

type retryTable struct {
	mu      sync.Mutex
	retries map[retryKey]retry
}

func (t *retryTable) note(tid uint32, p place, state retryState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.retries == nil {
		t.retries = map[retryKey]retry{}
	}
	maps.DeleteFunc(t.retries, func(_ retryKey, r retry) bool { return time.Since(r.at) > retryMemory })
	t.retries[keyOf(tid, p)] = retry{state, time.Now()}
}

func (t *retryTable) state(key retryKey) retryState {
	if r := t.retries[key]; time.Since(r.at) <= retryMemory {
		return r.state
	}
	return firstTry
}

func (t *retryTable) creating(tid uint32, p place) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state(keyOf(tid, p)) == retryCreating
}

func (t *retryTable) take(tid uint32, p place) retryState {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := keyOf(tid, p)
	defer delete(t.retries, key)
	return t.state(key)
}
