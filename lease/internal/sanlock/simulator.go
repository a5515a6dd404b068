package sanlock

import (
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// These are for the simulator, which sets scenes that discovery cannot.

// Slots returns the hosts' area.
func (ls *Lockspace) Slots() *slots.Space { return ls.space }

// AssumeWhole spares the read which shows that r is not one of several disks.
func (ls *Lockspace) AssumeWhole(r grant.Resource) { ls.sets.note(r, 0, true) }
