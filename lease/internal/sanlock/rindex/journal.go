package rindex

import (
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// A host that lost the index's lease in the middle of a change may still deliver
// its write. Its journal says where. Nothing else is written there until that host
// is back or forgotten, except the very bytes that it is writing.

// Lease is a grant of the index's lease.
type Lease interface {
	Lver() uint64
	// Journals are every host's as of the grant, the latest last.
	Journals() []ondisk.Journal
	MayLand(ondisk.Journal) (bool, error)
	Announce(ondisk.Journal) error
}

// Editor changes an index under its lease.
type Editor struct {
	Index
	lease   Lease
	lost    []ondisk.Journal // whose writes may still land
	deleted uint64           // the ledger's lver, which a late write can lower in the header
}

// ReadJournals returns those whose writes may still land, and the highest lver
// that any has seen in the ledger.
func ReadJournals(lease Lease) (lost []ondisk.Journal, deleted uint64, err error) {
	for _, j := range lease.Journals() {
		deleted = max(deleted, j.Deleted)
		if mayLand, err := lease.MayLand(j); err != nil {
			return nil, 0, err
		} else if mayLand {
			lost = append(lost, j)
		}
	}
	return lost, deleted, nil
}

// Edit reads the index, unless it is known not to have changed. It
// finishes what the last holder may have left.
func (x *Index) Edit(lease Lease) (*Editor, error) {
	// Before the read: a write that has drained since may have changed the index.
	lost, deleted, err := ReadJournals(lease)
	if err != nil {
		return nil, err
	}
	e, journals := &Editor{*x, lease, lost, deleted}, lease.Journals()
	// A holder that changed nothing may have left a lost one's change unfinished.
	last := lease.Lver() - 1
	settled := len(journals) == 0 || journals[len(journals)-1].Lver == last && !slices.ContainsFunc(journals, ondisk.Journal.Unfinished)
	if settled && x.table.loadedAfter(last) {
		return e, nil
	}
	if err := x.Load(); err != nil {
		return nil, err
	}
	return e, e.finishLost()
}

// finishLost adds the entry that the last holder was lost while adding. Otherwise
// its name could be made again elsewhere, and then be there twice.
func (e *Editor) finishLost() error {
	if len(e.lost) == 0 {
		return nil
	}
	// The latest is the lost one itself, or a failed try at finishing it. After any
	// other, the lost one was announced too late, and is not being written.
	journals := e.lease.Journals()
	j := journals[len(journals)-1]
	same := func(lost ondisk.Journal) bool {
		return lost.Change == ondisk.AddEntry && j.Change == lost.Change && j.Entry == lost.Entry && j.Name == lost.Name
	}
	if !slices.ContainsFunc(e.lost, same) || int(j.Entry) >= e.Entries || e.usage().taken[j.Entry] || len(e.Recall(j.Name)) > 0 {
		return nil
	}
	return e.add(int(j.Entry), j.Name)
}

// errChanged says that someone has changed the index without its lease, as
// "sanlock direct update" does.
var errChanged = errors.New("the index was changed without its lease; try again")

func (e *Editor) add(entry int, name string) error {
	if err := e.announce(ondisk.AddEntry, entry, name); err != nil {
		return err
	}
	added := e.Named(entry, name)
	return e.writer().SetEntry(entry, added, func(old ondisk.Entry) error {
		// A lost holder's write of the same entry may just have landed.
		if old != (ondisk.Entry{}) && old != added {
			return errChanged
		}
		return nil
	})
}

func (e *Editor) announce(change ondisk.Change, entry int, name string) error {
	return e.lease.Announce(ondisk.Journal{Change: change, Entry: uint32(entry), Name: name, Deleted: e.deleted})
}

// writer reads each sector anew. The change must be announced before it is written.
func (e *Editor) writer() Writer {
	return Writer{e.Layout, func(at int64, change func([]byte) error) error {
		sector, err := e.readSectors(e.Offset+at, 1)
		if err != nil {
			return err
		}
		return e.store(at, sector, change)
	}}
}

func (e *Editor) store(at int64, sector []byte, change func([]byte) error) error {
	if err := change(sector); err != nil {
		return err
	}
	if err := e.write(sector, e.Offset+at); err != nil {
		return err
	}
	e.table.wrote(&e.Index, at, sector)
	return nil
}

// errBarred is wrapped by the errors that name a lost holder.
var errBarred = errors.New("that part of the storage stays as it is until the host is back, or until leasefs forget")

func barredBy(j ondisk.Journal) error {
	return fmt.Errorf("host %d went silent with a write under way; %w", j.Writer.Host, errBarred)
}

// checkEntry fails if a lost write could undo a change to an entry, or the area's formatting.
func (e *Editor) checkEntry(entry int, change ondisk.Change) error {
	sector, _ := e.locate(entry)
	for _, j := range e.lost {
		theirs, _ := e.locate(int(j.Entry))
		sameEntry := int(j.Entry) == entry
		switch j.Change {
		case ondisk.CloseIndex, ondisk.OpenIndex:
		case ondisk.FormatArea:
			if sameEntry && change == ondisk.AddEntry {
				return barredBy(j)
			}
		default:
			if theirs == sector && (!sameEntry || j.Change != ondisk.DropEntry || change != ondisk.DropEntry) {
				return barredBy(j)
			}
		}
	}
	return nil
}

// checkHeaderStays fails if a lost write could open a closed index.
func (e *Editor) checkHeaderStays() error {
	for _, j := range e.lost {
		if j.Change != ondisk.FormatArea && j.Change != ondisk.AddEntry && j.Change != ondisk.CloseIndex {
			return barredBy(j)
		}
	}
	return nil
}

// pastUse returns the highest lver in the dblocks of a free area. It fails if a
// holder of the area's last resource may still write its value.
func (e *Editor) pastUse(at int64, numHosts uint64) (lver uint64, err error) {
	hosts := min(numHosts, uint64(e.Geometry.MaxHosts()))
	head, err := e.readHead(at, int(hosts))
	for host := uint64(1); err == nil && host <= hosts; host++ {
		b, intact := ondisk.DecodeBlock(e.Geometry.Sector(head, ondisk.BlockSector(host)))
		if intact {
			lver = max(lver, b.Lver)
		}
		var mayLand bool
		if mayLand, err = e.lease.MayLand(b.Journal); err == nil && mayLand {
			err = barredBy(b.Journal)
		}
	}
	return lver, err
}
