package session

import (
	"slices"
	"strconv"
	"sync"

	"github.com/leasefs/leasefs/lease"
)

// Eras counts the times at which a name may have been removed unseen. Its exclusive holder on another
// host can do that: the rm shows nowhere until the release, and not then if a waiter keeps the resource.
//
// With none, as where an open does not look at the lease, each open has an era of its own.
type Eras struct {
	mu    sync.Mutex
	count uint64
	token uint64 // of the last exclusive hold
	known bool   // that hold has ended, or is ours
}

// saw follows a look at the lease.
func (e *Eras) saw(token uint64, known bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !known || !e.known || token != e.token {
		e.count++
	}
	e.token, e.known = token, known
}

func (e *Eras) sawStatus(status lease.ResourceStatus) {
	i := slices.IndexFunc(status.Leader, func(f lease.Field) bool { return f.Label == "lver" })
	if i < 0 || status.State != lease.Free && status.State != lease.Shared {
		e.saw(0, false)
		return
	}
	token, err := strconv.ParseUint(status.Leader[i].Value, 10, 64)
	e.saw(token, err == nil)
}

// granted keeps a hold of ours from counting.
func (e *Eras) granted(l *lease.Lease) {
	if e == nil || l.Token() == 0 {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.token == l.PreviousToken() {
		e.token = l.Token()
	}
}

func (e *Eras) now() uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.count
}
