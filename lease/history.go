package lease

import (
	"time"

	"github.com/leasefs/leasefs/lease/internal/format"
)

// PastHold is one of a resource's recent holds. Those of one host's sharers that overlap are one.
type PastHold struct {
	HostName, Command string
	// Token is 0 unless it was exclusive.
	Token uint64
	// Began and Ended are by the clocks of the hosts that wrote them. Ended is zero if the hold
	// goes on, or if its host has died.
	Began, Ended time.Time
	// Outcome is "exited", "released", "lost" or "unpinned"; or "held" or "pinned" if it goes on.
	Outcome string
	// ExitStatus goes with "exited"; see [Lease.SetExitStatus].
	ExitStatus int
}

// History returns the holds that a resource remembers, oldest first. Each host keeps its last
// three at least, and usually eight. It needs the native format.
func (ls *Lockspace) History(r Resource) (history []PastHold, err error) {
	historian, ok := ls.format.(format.Historian)
	if !ok {
		return nil, needsNative("history")
	}
	holds, err := historian.History(r.r)
	for _, h := range holds {
		history = append(history, PastHold(h))
	}
	return history, err
}
