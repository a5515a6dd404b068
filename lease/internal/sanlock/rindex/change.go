package rindex

import (
	"errors"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// LverMargin is how far past a resource's last grant a stalled host's write can
// reach: one for a ballot under way, and one that newer sanlocks skip.
const LverMargin = 2

// New describes a resource to make.
type New struct {
	Name     string
	NumHosts int
	Creator  uint64 // the caller's host ID
	// Reserved are offsets within resources that may have no entry. Their areas are not used.
	Reserved []int64
}

// errChanged says that someone has changed the index without its lease, as
// "sanlock direct update" does.
var errChanged = errors.New("the index was changed without its lease; try again")

// Create makes a resource under a name that the index does not have. prepare gets
// it when it is formatted, but no other host can use it yet.
func (e *Editor) Create(n New, prepare func(Resource) error) (Resource, error) {
	u := e.usage()
	for _, offset := range n.Reserved {
		if e.Covers(offset) {
			u.taken[e.EntryOf(offset)] = true
		}
	}
	ledger, err := u.ledger()
	if err != nil {
		return Resource{}, err
	}
	ledger.Lver = max(ledger.Lver, e.deleted)
	entry, err := e.formatFreeArea(u.taken, ledger, n)
	if err != nil {
		return Resource{}, err
	}
	r := Resource{n.Name, e.AreaOf(entry)}
	if err := prepare(r); err != nil {
		return Resource{}, err
	}
	return r, e.add(entry, n.Name)
}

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

// CheckDelete returns why r's entry cannot be removed now.
func (e *Editor) CheckDelete(r Resource) error {
	return e.checkEntry(e.EntryOf(r.Offset), ondisk.DropEntry)
}

// Delete removes the entry of r, which has passed CheckDelete and has a tombstone
// at lver. That is recorded first, so that tokens go on rising if the name comes back.
func (e *Editor) Delete(r Resource, lver uint64) error {
	u, entry := e.usage(), e.EntryOf(r.Offset)
	err := e.writer().RaiseLedger(func(header []byte) (ondisk.Ledger, error) {
		u.header = header // "direct update" raises the ledger without the lease, so the table may not show it
		ledger, err := u.ledger()
		if err != nil {
			return ledger, err
		}
		e.deleted = max(e.deleted, ledger.Lver, lver)
		ledger.Lver, ledger.LastDeleted = e.deleted, uint32(entry)
		return ledger, e.announce(ondisk.DropEntry, entry, "")
	})
	if err != nil {
		return err
	}
	return e.writer().SetEntry(entry, ondisk.Entry{}, func(old ondisk.Entry) error {
		if old.Name != r.Name {
			return errs.ErrNotFound
		}
		return nil
	})
}

// SetClosed marks that a removal has begun, or has been cancelled.
func (e *Editor) SetClosed(closed bool) error {
	header, magic, change := e.usage().header, uint32(ondisk.IndexMagic), ondisk.OpenIndex
	if closed {
		if err := e.checkHeaderStays(); err != nil {
			return err
		}
		magic, change = closedMagic, ondisk.CloseIndex
	}
	if err := e.announce(change, 0, ""); err != nil {
		return err
	}
	return Writer{e.Layout, func(at int64, change func([]byte) error) error { return e.store(at, header, change) }}.setMagic(magic)
}

// ledger returns the ledger, brought up to date with the entries. If there is
// none (nothing was deleted yet, or sanlock rebuilt the index) the areas of
// free entries tell the same story. If it is damaged, all the areas do.
func (u usage) ledger() (ondisk.Ledger, error) {
	x := u.index
	ledger, found := ondisk.DecodeLedger(u.header)
	damaged, top := ondisk.LedgerDamaged(u.header), x.Entries
	for top > 0 && !u.taken[top-1] {
		top--
	}
	ledger.Used = max(ledger.Used, uint32(top))
	for i := 0; !found && i < x.Entries && i <= int(ledger.Used); i++ {
		if u.taken[i] && !damaged {
			continue
		}
		sector, err := x.readOrBlank(x.AreaOf(i))
		if err != nil {
			return ledger, err
		}
		x.recall(&ledger, i, ondisk.DecodeLeader(sector), damaged)
	}
	return ledger, nil
}

// recall adds to a ledger what the leader in an entry's area remembers. One that
// is in use began above the area's last, which counts if the ledger is damaged.
func (s Storage) recall(ledger *ondisk.Ledger, entry int, l ondisk.Leader, damaged bool) {
	if l.Intact() && l.Lockspace == s.Lockspace && (l.Magic == ondisk.ClearedMagic || damaged && l.Magic == ondisk.ResourceMagic) {
		ledger.Lver, ledger.Used = max(ledger.Lver, l.Lver), max(ledger.Used, uint32(entry+1))
	}
}
