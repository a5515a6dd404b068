package rindex

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"syscall"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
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

// Create makes a resource under a name that the index did not have at a Load
// for this change. prepare gets it when it is formatted, but no other host can use it yet.
func (x *Index) Create(n New, prepare func(Resource) error) (Resource, error) {
	u := x.usage()
	for _, offset := range n.Reserved {
		if x.Covers(offset) {
			u.taken[x.entryOf(offset)] = true
		}
	}
	ledger, err := u.ledger()
	if err != nil {
		return Resource{}, err
	}
	entry, err := u.formatFreeArea(ledger, n)
	if err != nil {
		return Resource{}, err
	}
	r := Resource{n.Name, x.areaOf(entry)}
	if err := prepare(r); err != nil {
		return Resource{}, err
	}
	free := func(e ondisk.Entry) bool { return e == ondisk.Entry{} }
	if done, err := x.set(entry, free, ondisk.Entry{Offset: uint64(r.Offset), Name: n.Name}); !done {
		return Resource{}, cmp.Or(err, errChanged)
	}
	return r, nil
}

// Delete removes the entry of r, whose lease the caller holds at lver. It follows
// a Load. The lver is recorded first, so that tokens go on rising if the name comes back.
func (x *Index) Delete(r Resource, lver uint64) (err error) {
	u := x.usage()
	// "direct update" raises the ledger without the index's lease, so the table may not show it.
	if u.header, err = x.readSectors(x.offset, 1); err != nil {
		return err
	}
	ledger, err := u.ledger()
	if err != nil {
		return err
	}
	entry := x.entryOf(r.Offset)
	ledger.Lver, ledger.LastDeleted = max(ledger.Lver, lver), uint32(entry)
	ledger.Encode(u.header)
	if err := x.writeHeader(u.header); err != nil {
		return err
	}
	if done, err := x.set(entry, func(e ondisk.Entry) bool { return e.Name == r.Name }, ondisk.Entry{}); !done {
		return cmp.Or(err, errs.ErrNotFound)
	}
	return nil
}

// ledger returns the ledger, brought up to date with the entries. If there is
// none (nothing was deleted yet, or sanlock rebuilt the index) the areas of
// free entries tell the same story. If it is damaged, all the areas do.
func (u usage) ledger() (ondisk.Ledger, error) {
	x := u.index
	ledger, found := ondisk.DecodeLedger(u.header)
	damaged, top := ledgerDamaged(u.header), x.entries
	for top > 0 && !u.taken[top-1] {
		top--
	}
	ledger.Used = max(ledger.Used, uint32(top))
	for i := 0; !found && i < x.entries && i <= int(ledger.Used); i++ {
		if u.taken[i] && !damaged {
			continue
		}
		sector, err := x.readOrBlank(x.areaOf(i))
		if err != nil {
			return ledger, err
		}
		x.recall(&ledger, i, ondisk.DecodeLeader(sector), damaged)
	}
	return ledger, nil
}

func ledgerDamaged(header []byte) bool {
	const at = 256
	_, found := ondisk.DecodeLedger(header)
	return !found && !ondisk.Blank(header[at:ondisk.MinSector])
}

// recall adds to a ledger what the leader in an entry's area remembers. One that
// is in use began above the area's last, which counts if the ledger is damaged.
func (s Storage) recall(ledger *ondisk.Ledger, entry int, l ondisk.Leader, damaged bool) {
	if l.Intact() && l.Lockspace == s.Lockspace && (l.Magic == ondisk.ClearedMagic || damaged && l.Magic == ondisk.ResourceMagic) {
		ledger.Lver, ledger.Used = max(ledger.Lver, l.Lver), max(ledger.Used, uint32(entry+1))
	}
}

// formatFreeArea puts a resource in an area that was never used or, failing
// that, in one freed long ago: a stalled host may still write to a deleted one.
func (u usage) formatFreeArea(ledger ondisk.Ledger, n New) (int, error) {
	x := u.index
	fits := int(min(int64(x.entries), (x.Device.Capacity()-x.areaOf(0))/x.Geometry.Align))
	used := min(int(ledger.Used), fits)
	full := fmt.Errorf("%w: the storage and its index hold %d", errs.ErrFull, max(fits, 0))
	if used < fits {
		err := x.formatArea(used, n, ledger.Lver)
		if !noSpace(err) {
			return used, err
		}
		full = fmt.Errorf("%w: %w", errs.ErrFull, err)
	}
	for step := range used {
		if i := (int(ledger.LastDeleted) + 1 + step) % used; !u.taken[i] {
			err := x.formatArea(i, n, ledger.Lver)
			if noSpace(err) {
				err = fmt.Errorf("%w: %w", errs.ErrFull, err)
			}
			return i, err
		}
	}
	return 0, full
}

func noSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}

// formatArea writes a resource whose lver is above floor, and above anything
// that the area's earlier resource reached.
func (x *Index) formatArea(entry int, n New, floor uint64) error {
	g, at := x.Geometry, x.areaOf(entry)
	leader := ondisk.NewResourceLeader(g, x.Lockspace, n.Name, n.NumHosts)
	old, err := x.readOrBlank(at)
	if err != nil {
		return err
	}
	l := ondisk.DecodeLeader(old)
	if x.Guest && (isHeader(old) || l.Magic == ondisk.DeltaMagic || l.Magic == ondisk.ResourceMagic && l.Lockspace != x.Lockspace && l.Lockspace != "") {
		return fmt.Errorf("%w: the next area, at offset %d, holds another lockspace's records", errs.ErrFull, at)
	}
	if l.Intact() && (l.Magic == ondisk.ResourceMagic || l.Magic == ondisk.ClearedMagic) {
		if err := l.CheckResource(l.Lockspace, l.Name); errors.Is(err, errs.ErrUnsupported) {
			return fmt.Errorf("the free area at offset %d is %w", at, err)
		}
		// A creation that was cut short may have lver 1 on its way here.
		floor = max(floor, l.Lver, 1)
	}
	if floor > math.MaxUint64-LverMargin {
		return fmt.Errorf("%w: lver %d cannot be exceeded", errs.ErrDamaged, floor)
	}
	if floor > 0 {
		leader.Lver = floor + LverMargin
	}
	for _, sector := range x.sectorsBeyondHead() {
		if err := x.write(g.NewSector(), at+g.Sectors(sector)); err != nil {
			return err
		}
	}
	head := ondisk.NewResource(leader, g.Sectors(ondisk.HeadSectors(int(leader.NumHosts))))
	if leader.Lver > 0 {
		// A late commit from the area's earlier life can replace the leader, but not this.
		ondisk.Block{Lver: leader.Lver}.Encode(g.Sector(head, ondisk.BlockSector(n.Creator)))
	}
	// The leader goes last: a host that remembers this name here may act on it.
	if err := x.write(head[g.SectorSize:], at+g.Sectors(1)); err != nil {
		return err
	}
	return x.write(g.Sector(head, 0), at)
}

// sectorsBeyondHead are the other sectors that a new resource needs zeroed: the
// value block, and the last, so that a file covers the area that sanlock reads.
func (x *Index) sectorsBeyondHead() []int {
	last := int(x.Geometry.Align)/x.Geometry.SectorSize - 1
	if ondisk.LVBSector < last {
		return []int{last, ondisk.LVBSector}
	}
	return []int{last}
}

// readOrBlank reads one sector, which is blank if the storage ends before it.
func (s Storage) readOrBlank(off int64) ([]byte, error) {
	sector, err := s.readSectors(off, 1)
	if errors.Is(err, blockio.ErrPastEnd) {
		return s.Geometry.NewSector(), nil
	}
	return sector, err
}
