package rindex

import (
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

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
