package native

import (
	"cmp"
	"context"
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/member"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// Finding is something wrong, and what to do about it.
type Finding struct {
	Record, Path   string
	Offset         int64
	Problem, Steps string
}

// maxFindings is for each disk, since one cure serves them all.
const maxFindings = 20

// checker is one call of CheckAll.
type checker struct {
	set      *store.Set
	findings []Finding
	counts   map[string]int // by path
}

func (c *checker) note(record, path string, offset int64, problem error) {
	steps := "with no host mounted, copy what is left with leasefs convert --salvage"
	if len(c.set.Config().Members) > 1 {
		steps = "if the disk is only away, bring it back; otherwise run leasefs replace"
	}
	if c.counts[path]++; c.counts[path] <= maxFindings {
		c.findings = append(c.findings, Finding{record, path, offset, problem.Error(), steps})
	}
}

// CheckAll reads every record of every disk, and counts the resources. It writes nothing, so hosts may be at work.
func (ls *Lockspace) CheckAll(ctx context.Context) (findings []Finding, resources int, err error) {
	set := ls.last().set
	c := &checker{set: set, counts: map[string]int{}}
	for i, d := range set.Config().Members {
		if err := d.ReadHead(); err != nil {
			described := set.Describe()[i]
			c.note("disk", described.Path, 0, cmp.Or(described.Problem, err))
		} else if err := c.checkDisk(ctx, d); err != nil {
			return c.findings, 0, err
		}
	}
	if err := c.checkSlots(); err != nil {
		return c.findings, 0, err
	}
	// What is damaged on too many disks has been noted for each.
	set.Salvage(func(error) {})
	defer set.Salvage(nil)
	resources, err = c.checkData(ctx)
	return c.findings, resources, err
}

func (c *checker) checkDisk(ctx context.Context, d *store.Disk) error {
	s := c.set
	for slot := range s.Slots() {
		for _, r := range []struct {
			record layout.Sectored
			offset int64
		}{{new(layout.Heartbeat), s.HeartbeatAt(slot)}, {new(layout.Knock), s.KnockAt(slot)}, {new(layout.Door), s.DoorAt(slot)}} {
			if err := d.Get(r.record, r.offset); err != nil {
				c.note(fmt.Sprint("slot ", slot), d.Path(), r.offset, err)
			}
		}
	}
	for first := layout.Area(0); first < s.Areas() && ctx.Err() == nil; first += layout.Area(s.Stride()) {
		_, flaws, err := d.ReadBlocks(first, min(s.Stride(), int(s.Areas()-first)))
		if err != nil {
			c.note("disk", d.Path(), s.BlockAt(first, 0), err)
		}
		for i, flaw := range flaws {
			if a := first + layout.Area(i); flaw != nil {
				c.note(fmt.Sprint("area ", a), d.Path(), s.BlockAt(a, 0), flaw)
			}
		}
	}
	return context.Cause(ctx)
}

// checkSlots tells of crashed machines before they have used up the spare slots.
func (c *checker) checkSlots() error {
	doors, err := c.set.Doors()
	if err == nil && len(member.OpenSlots(c.set, doors)) <= layout.SpareSlots/2 {
		problem := fmt.Sprintf("only %d of %d are free", len(member.OpenSlots(c.set, doors)), c.set.Slots())
		c.findings = append(c.findings, Finding{"slots", c.set.Describe()[0].Path, c.set.HeartbeatAt(0), problem, "run leasefs status, and leasefs forget for each host that is gone for good"})
	}
	return err
}

func (c *checker) checkData(ctx context.Context) (resources int, err error) {
	s := c.set
	err = s.ScanAll(s.Bucket(0), s.Areas(), func(v store.View) error {
		v, data, err := s.WithData(v)
		if err == nil && !s.IsNamed(v.Area) {
			var entries []layout.Entry
			entries, err = s.DecodeBucket(data)
			resources += len(entries)
		}
		if errs.IsFlaw(err) {
			top := v.Top()
			c.findings = append(c.findings, Finding{fmt.Sprint("area ", v.Area), s.Describe()[0].Path, s.DataAt(v.Area, top.Slot, top.Record.Buffer), err.Error(),
				"write the value anew or, with no host mounted, copy what is left with leasefs convert --salvage"})
			err = nil
		}
		return cmp.Or(err, context.Cause(ctx))
	})
	return resources, err
}

// Salvage has a lockspace that no host uses pass over damage, and tell of it.
func (ls *Lockspace) Salvage(tell func(error)) { ls.last().set.Salvage(tell) }

// HighestToken is at least that of every name, deleted or not.
func (ls *Lockspace) HighestToken() (uint64, error) {
	set := ls.last().set
	highest := set.Floor
	err := set.ScanAll(0, set.Areas(), func(v store.View) error {
		highest = max(highest, v.Highest(func(b store.Block) uint64 { return b.Ballot }))
		return nil
	})
	return highest, err
}
