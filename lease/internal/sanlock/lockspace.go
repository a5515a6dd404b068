// Package sanlock is the format that leasefs shares with sanlock. This package is its
// catalogue of names, and ties the parts together: slots has the hosts, paxos the
// leases, rindex the index, and ondisk the bytes.
//
// A file refers only to those that come later here:
//
//   - A member: join.go; acquire.go and remove.go; change.go, for names; claim.go; host.go.
//   - A reader: open.go, peers.go and inspect.go; usable.go; names.go; sets.go; lockspace.go; memory.go.
//   - Without a lockspace: format.go, which makes one; limits.go.
package sanlock

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// Surroundings are the rest of the storage in which a lockspace was discovered.
type Surroundings interface {
	Rescan() error
	Relist()
	// Unread returns why some of it has never been read.
	Unread() error
	// CheckDirectory fails unless lockspaces can be made and removed there.
	CheckDirectory() error
	Owns(blockio.Device) bool
	Report(message string)
}

// Lockspace is a [format.Lockspace].
type Lockspace struct {
	env      env.Env
	storage  rindex.Storage
	File     *files.File  // the device, unless that is simulated or missing
	around   Surroundings // nil unless it was discovered
	options  format.Options
	info     format.Info
	settings ondisk.Settings
	space    *slots.Space
	index    *rindex.Index // nil if there is none
	BadIndex error         // why one that is there cannot be used
	names    names
	memory   memory
	scratch  sync.Pool
	lanes    quorum.Lanes
	sets     sets
	numHosts atomic.Int64 // of the last resource read, and so the guess for the next
}

func (ls *Lockspace) Info() format.Info {
	info := ls.info
	info.Format, info.MaxName = format.Sanlock, MaxResourceName
	if info.Problem = cmp.Or(ls.names.rivalry(), info.Problem); ls.File != nil {
		info.Path = ls.File.Path()
	}
	return info
}

// Slots returns the hosts' area, for the simulator.
func (ls *Lockspace) Slots() *slots.Space { return ls.space }

func (ls *Lockspace) Check() error { return ls.beginCheck()() }

// beginCheck is Check in two steps, so that a read can go on meanwhile.
func (ls *Lockspace) beginCheck() func() error {
	if ls.File == nil {
		return func() error { return nil }
	}
	answer := ls.File.BeginCheck(ls.info.IOTimeout)
	return func() error {
		err := answer()
		if errors.Is(err, files.ErrRemoved) {
			return fmt.Errorf("%w: %w", errs.ErrNotJoined, err)
		}
		return err
	}
}

// ours reports whether leasefs formatted the lockspace.
func (ls *Lockspace) ours() bool { return ls.settings.Hosts != 0 }

// checkUnchanged fails if the storage is no longer the one that was opened, or
// cannot be joined now.
func (ls *Lockspace) checkUnchanged() error {
	if err := cmp.Or(ls.Check(), ls.names.rivalry()); err != nil {
		return err
	}
	if ls.File != nil && ls.File.Denied != nil {
		return ls.File.Denied
	}
	settings, _, err := ls.hostsArea().ReadSettings(ls.storage.Timeout)
	if err == nil && settings.UUID != ls.settings.UUID {
		err = fmt.Errorf("%w: the storage was formatted again; its UUID is now %s, not %s",
			errs.ErrNotLockspace, format.UUID(settings.UUID), format.UUID(ls.settings.UUID))
	}
	return ls.explainShort(err, 1)
}

func (ls *Lockspace) hostsArea() slots.Area {
	s := ls.storage
	return slots.Area{Device: s.Device, Offset: ls.info.Offset, Geometry: s.Geometry, Name: s.Lockspace}
}

// explainShort takes the error of a read at the end of so many areas.
func (ls *Lockspace) explainShort(err error, areas int64) error {
	if errors.Is(err, blockio.ErrPastEnd) {
		return fmt.Errorf("%w: the storage is shorter than the %d bytes that its lockspace needs", errs.ErrDamaged, ls.info.Offset+areas*ls.info.Align)
	}
	return err
}

func (ls *Lockspace) resourceOf(e rindex.Resource) grant.Resource {
	return grant.NewResource(e.Name, quorum.Disk{Device: ls.index.Device, Offset: e.Offset})
}

func entryOf(r grant.Resource) rindex.Resource {
	return rindex.Resource{Name: r.Name, Offset: r.Place().Offset}
}

// indexed reports whether r is in an area that the index hands out.
func (ls *Lockspace) indexed(r grant.Resource) bool {
	return ls.index != nil && !r.Replicated() && r.Place().Device == ls.index.Device && ls.index.Covers(r.Place().Offset)
}
