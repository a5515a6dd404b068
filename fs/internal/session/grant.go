package session

import (
	"log/slog"
	"sync"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/lease"
)

// Mode is how a lease is held.
type Mode int

const (
	Exclusive Mode = iota
	Shared
)

// grantState is where a grant is in its life.
//
//	pending ─► held ───────────────────────► released
//	            │ └───────────► lingering ──►   ▲
//	            ▼                   ▲           │
//	         evicting ─────────► draining     parked
//
// Once its session has stopped, a close leads no further than lingering. When the
// holders are gone, finish parks every grant.
// The lease keeps other hosts out until released.
type grantState string

const (
	pending   grantState = "pending"   // its lease is being acquired
	held      grantState = "held"      // its descriptor holds the lease
	evicting  grantState = "evicting"  // and its holders are being stopped on request
	draining  grantState = "draining"  // the descriptor is closed, but the eviction goes on
	lingering grantState = "lingering" // the descriptor has let go, but its job is being stopped, or may have to be
	parked    grantState = "parked"    // it is out of the grant table, and waits for its session's finish
	released  grantState = "released"
)

// request is what other hosts have asked of a grant's holders.
type request int

const (
	noRequest request = iota
	stopRequest
	killRequest
)

// grant is a lease that is given to an open file description.
type grant struct {
	host  *lease.Host
	taker proc.Process
	name  string
	inode uint64

	// Set on the way to held.
	lease    *lease.Lease
	entry    fence.Entry
	since    time.Time
	logLevel slog.Level

	// Guarded by the session's lock, which the transitions need.
	state     grantState
	mode      Mode // changes only in its file's turn
	request   request
	onDeleted func() // set once its holder has run rm: the name goes with the lease

	noteMu sync.Mutex
	note   string

	value valueCache
}

// hold leads from pending to held.
func (g *grant) hold(l *lease.Lease, entry fence.Entry) {
	g.state, g.lease, g.entry, g.since = held, l, entry, time.Now()
}

// evict leads from held to evicting if that has been asked for, and reports whether it did.
func (g *grant) evict() bool {
	if g.state != held || g.mode == Shared || g.request == noRequest {
		return false
	}
	g.state = evicting
	return true
}

// evicted leads from draining to lingering: the holders have all exited.
func (g *grant) evicted() {
	switch g.state {
	case draining:
		g.state = lingering
	case evicting:
		g.state = held // its close is yet to be heard of
	}
}

// linger leads from held to lingering, and from evicting to draining.
func (g *grant) linger() {
	if g.beingEvicted() {
		g.state = draining
	} else {
		g.state = lingering
	}
	g.entry.Linger()
}

// park leads to parked from any state that is in the table.
func (g *grant) park() {
	if g.inTable() {
		g.state = parked
		g.entry.Remove()
	}
}

// release leads to released. The caller then gives the lease up.
func (g *grant) release() {
	g.park()
	g.state = released
}

func (g *grant) open() bool         { return g.state == held || g.state == evicting }
func (g *grant) inTable() bool      { return g.open() || g.state == draining || g.state == lingering }
func (g *grant) beingEvicted() bool { return g.state == evicting || g.state == draining }

// blocked reports whether the holder is being stopped, for whichever lease.
func (g *grant) blocked() bool { return g.beingEvicted() || g.entry.Blocked() }

// lost returns why the lease is no longer good, if it is not.
func (g *grant) lost() error { return g.host.Health().Err }

// token is 0 unless the lease is exclusive and good.
func (g *grant) token() uint64 {
	if g.lost() != nil || g.lease.Context().Err() != nil {
		return 0
	}
	return g.lease.Token()
}
