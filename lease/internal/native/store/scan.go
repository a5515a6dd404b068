package store

import (
	"errors"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

// Block is a slot's block.
type Block struct {
	Slot int
	layout.Block
}

// Copy is the blocks of an area that are not empty, in order of slot.
type Copy []Block

// View is an area as a majority of the disks had it: the latest copy of each block.
type View struct {
	Area   layout.Area
	Blocks Copy
}

// ReadBlocks reads the blocks of some areas in a row from one disk. An area that
// has damage comes with its other blocks, and an error of its own.
func (d *Disk) ReadBlocks(first layout.Area, count int) (copies []Copy, flaws []error, err error) {
	s := d.set
	copies, flaws = make([]Copy, count), make([]error, count)
	err = d.view(s.BlockAt(first, 0), s.Sectors(count*s.Slots()), s.Timeout, func(sectors []byte) {
		for i := range count {
			copies[i], flaws[i] = d.decodeBlocks(first+layout.Area(i), sectors[s.Sectors(i*s.Slots()):])
		}
	})
	if err != nil {
		return nil, nil, err
	}
	for i, flaw := range flaws {
		d.scanned(first+layout.Area(i), flaw)
	}
	return copies, flaws, nil
}

func (d *Disk) decodeBlocks(a layout.Area, sectors []byte) (blocks Copy, flaw error) {
	used := make([]int, 0, 64)
	for slot := range d.set.Slots() {
		if !layout.IsEmpty(sectors[d.set.Sectors(slot):]) {
			used = append(used, slot)
		}
	}
	blocks = slices.Grow(blocks, len(used)) // they are large
	for _, slot := range used {
		if b, err := d.decodeBlock(a, slot, sectors[d.set.Sectors(slot):]); err != nil {
			flaw = err
		} else if b.Stamp != (layout.Stamp{}) {
			blocks = append(blocks, Block{slot, *b})
		}
	}
	return blocks, flaw
}

// readSound is ReadBlocks for a disk that is to count towards a majority.
func (d *Disk) readSound(first layout.Area, count int) ([]Copy, error) {
	file := d.File()
	copies, flaws, err := d.ReadBlocks(first, count)
	if d.set.PassesOver(errors.Join(flaws...)) {
		flaws = nil
	}
	if err == nil {
		err = errors.Join(append(flaws, d.heads.do(d.set.Env, d.ReadHead))...)
	}
	if err == nil && d.File() != file {
		err = errUnread // the head may be another file's
	}
	return copies, err
}

// Scan is one disk's part in a scan of an area.
func (d *Disk) Scan(a layout.Area) (Copy, error) {
	copies, err := d.readSound(a, 1)
	if err != nil {
		return nil, err
	}
	return copies[0], nil
}

// Merge keeps each slot's latest block.
func Merge(a layout.Area, copies []Copy) View {
	if len(copies) == 1 {
		return View{a, copies[0]}
	}
	blocks := slices.Concat(copies...)
	slices.SortFunc(blocks, func(x, y Block) int {
		if x.Slot != y.Slot {
			return x.Slot - y.Slot
		}
		return y.Compare(x.Stamp)
	})
	return View{a, slices.CompactFunc(blocks, func(x, y Block) bool { return x.Slot == y.Slot })}
}

// Scan reads an area from a majority.
func (s *Set) Scan(a layout.Area) (View, error) {
	copies, err := Step(s, Unordered, func(d *Disk) (Copy, error) { return d.Scan(a) })
	return Merge(a, copies), err
}

// Glance is Scan with no proof that the disks still have all that they were given.
func (s *Set) Glance(a layout.Area) (View, error) {
	copies, err := Step(s, Unordered, func(d *Disk) (Copy, error) {
		copies, flaws, err := d.ReadBlocks(a, 1)
		if err != nil {
			return nil, err
		}
		return copies[0], flaws[0]
	})
	return Merge(a, copies), err
}

// trustPeriod is as long as a host goes between renewals, which read the head.
const trustPeriod = time.Second

// IsLatelySound reports whether there is one disk, and its head has just passed. Then a
// Glance shows what all hosts see, unless the storage has been tampered with since.
func (s *Set) IsLatelySound() bool {
	members := s.Config().Members
	d := members[0]
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(members) == 1 && d.headErr == nil && slices.Max(d.readAt) > s.Env.Now()-trustPeriod
}

// Stride is how many areas are read at once.
func (s *Set) Stride() int { return max(1, int((2<<20)/s.Sectors(s.Slots()))) }

// ScanAll visits the areas from first up to end.
func (s *Set) ScanAll(first, end layout.Area, visit func(View) error) error {
	for ; first < end; first += layout.Area(s.Stride()) {
		from, count := first, min(s.Stride(), int(end-first))
		disks, err := Step(s, Unordered, func(d *Disk) ([]Copy, error) { return d.readSound(from, count) })
		if err != nil && !errs.IsFlaw(err) {
			return err
		}
		for i := range count {
			var copies []Copy
			for _, all := range disks {
				copies = append(copies, all[i])
			}
			v, failed := Merge(from+layout.Area(i), copies), error(nil)
			if err != nil { // the disks may be damaged in different areas
				v, failed = s.Scan(v.Area)
			}
			if failed == nil {
				failed = visit(v)
			}
			if failed != nil {
				return failed
			}
		}
	}
	return nil
}

// Block returns a slot's, which may be empty.
func (v View) Block(slot int) layout.Block {
	if i := slices.IndexFunc(v.Blocks, func(b Block) bool { return b.Slot == slot }); i >= 0 {
		return v.Blocks[i].Block
	}
	return layout.Block{}
}

// Top returns the block with the highest record.
func (v View) Top() (top Block) {
	for _, b := range v.Blocks {
		if b.Record.Version.Compare(top.Record.Version) > 0 {
			top = b
		}
	}
	return top
}

// Record returns the highest.
func (v View) Record() layout.Record { return v.Top().Record }

// InDoubt reports whether another scan could show another record, with no commit in between.
func (v View) InDoubt() bool {
	top := v.Record().Version.Ballot
	return slices.ContainsFunc(v.Blocks, func(b Block) bool { return b.Mark != 0 && b.Mark >= top })
}

// Highest returns the highest of some field, or 0.
func (v View) Highest(field func(Block) uint64) (highest uint64) {
	for _, b := range v.Blocks {
		highest = max(highest, field(b))
	}
	return highest
}
