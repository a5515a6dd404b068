package native

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/quorum"
)

// progressPeriod is how often a copy tells how far it is.
const progressPeriod = 2 * time.Second

// Replacement is one call of Replace.
type Replacement struct {
	// Old is the path of the disk that goes, which need not be there.
	Old string
	New Target
	// CheckBlank is asked unless New is a disk of this lockspace that is, or is about to be, out.
	// It is told the old disk's ID.
	CheckBlank func(size int64, old uint64) error
	Progress   func(message string)
}

// Replace puts a disk in the place of another, while hosts go on working. If it is cut
// short the lockspace goes without either, and it can be run again.
func (ls *Lockspace) Replace(ctx context.Context, r Replacement) error {
	if r.Progress == nil {
		r.Progress = func(string) {}
	}
	if len(ls.Disks()) == 1 {
		return fmt.Errorf("%w: the lockspace has one disk; leasefs convert moves it to others", errs.ErrInvalid)
	}
	return ls.asTool(ctx, "leasefs-replace", func(h *Host) error {
		waiting := func() { r.Progress("waiting for another replace or forget to finish, or to expire") }
		return h.withSettings(ctx, waiting, func(s *settings) error { return r.run(ctx, s) })
	})
}

func (r Replacement) run(ctx context.Context, s *settings) error {
	h := s.host
	place, err := r.placeOfOld(h.Set)
	if err != nil {
		return err
	} else if err := r.check(h.Set, place); err != nil {
		return err
	} else if err := r.awaitOthers(ctx, h, place); err != nil {
		return err
	}
	s.Disks[place].ID = 0
	if err := s.commit(); err != nil {
		return err
	} else if err := r.awaitHosts(ctx, h); err != nil {
		return err
	}
	label := layout.Label{Lockspace: h.Set.Lockspace, ID: newID(h.ls.env), Settings: h.Set.Config().Version}
	s.Disks[place] = layout.Disk{ID: label.ID, Path: r.New.Path}
	for _, d := range s.Disks {
		label.Disks = append(label.Disks, d.ID)
	}
	target := r.New
	target.Device = h.Term.Gate(target.Device)
	f := beginFilling(target, label, target.File.Extend)
	if err := r.copy(ctx, h, f); err != nil {
		return err
	} else if err := f.finish(); err != nil {
		return err
	} else if err := s.commit(); err != nil {
		return err
	}
	return r.awaitUse(ctx, h, h.Set.Config().Members[place])
}

func (r Replacement) placeOfOld(set *store.Set) (int, error) {
	var paths []string
	found := set.Examine(r.Old)
	for i, d := range set.Describe() {
		if id := set.Config().Disks[i].ID; d.Path == r.Old || found.Err == nil && found.Label.ID == id {
			return i, nil
		}
		paths = append(paths, d.Path)
	}
	return 0, fmt.Errorf("%w: %s is not a disk of lockspace %q, which has %q", errs.ErrInvalid, r.Old, set.Name, paths)
}

// check refuses before anything has changed.
func (r Replacement) check(set *store.Set, place int) error {
	c, working := set.Config(), 0
	found := store.Examine(r.New.Path, r.New.Device, fillTimeout)
	ours := found.Err == nil && found.Label.UUID == set.UUID
	for i, d := range c.Members {
		if i != place && ours && d.ID == found.Label.ID {
			return fmt.Errorf("%w: %s is one of the lockspace's other disks", errs.ErrInvalid, r.New.Path)
		} else if i != place && d.ReadHead() == nil {
			working++
		}
	}
	switch dev := r.New.Device; {
	case !quorum.IsMajority(working, len(c.Members)):
		return fmt.Errorf("%w: without %s only %d of the %d disks would work; replace a failed one first", errs.ErrInvalid, r.Old, working, len(c.Members))
	case dev.Capacity() < set.Size():
		return fmt.Errorf("%w: %s has %d bytes, and needs %d", errs.ErrUnsupported, r.New.Path, dev.Capacity(), set.Size())
	case dev.SectorSize() > set.SectorSize:
		return fmt.Errorf("%w: %s has %d-byte sectors, and the lockspace has %d", errs.ErrUnsupported, r.New.Path, dev.SectorSize(), set.SectorSize)
	case ours:
		return checkDiskPath(r.New.Path)
	}
	return cmp.Or(checkDiskPath(r.New.Path), r.CheckBlank(set.Size(), c.Disks[place].ID))
}

// copy gives the new disk all that a majority has.
func (r Replacement) copy(ctx context.Context, h *Host, f *filling) error {
	set := h.Set
	r.Progress("clearing " + r.New.Path)
	f.scrub(ctx, set.HeartbeatAt(0), set.KnockAt(0))
	f.scrub(ctx, set.BlockAt(0, 0), set.BlockAt(set.Areas(), 0))
	doors, err := set.Doors()
	if err != nil {
		return err
	}
	f.putEntrances(func(slot int) store.Entrance {
		knock := doors.LastKnock(slot)
		open := !slices.ContainsFunc(doors.Copies, func(c store.Entrances) bool { return c.Slots[slot].OpenFor() != knock.Generation })
		return store.Entrance{Knock: knock, Door: layout.Door{Generation: knock.Generation, Open: open}}
	})
	for _, p := range set.Peers() {
		if p.Generation != 0 {
			f.put(&p.Heartbeat, set.HeartbeatAt(p.Slot))
		}
	}
	toldAt := -progressPeriod
	return set.ScanAll(0, set.Areas(), func(v store.View) error {
		if now := h.ls.env.Now(); now-toldAt >= progressPeriod {
			toldAt = now
			r.Progress(fmt.Sprintf("copying to %s: %d%%", r.New.Path, 100*v.Area/set.Areas()))
		}
		return cmp.Or(copyArea(set, v, f), f.err, context.Cause(ctx))
	})
}

// copyArea takes whatever data is still, or already, there. A commit whose data the old
// disk helped to store can yet land its record.
func copyArea(set *store.Set, v store.View, f *filling) error {
	v, _, err := set.WithData(v) // which fails if the highest record has none
	if err != nil {
		return err
	}
	for _, b := range v.Blocks {
		for _, want := range slices.Compact([]layout.Data{b.Record.Data, b.Coming}) {
			data, err := set.Buffer(v.Area, b.Slot, want)
			if err != nil {
				return err
			}
			f.putData(data, set.DataAt(v.Area, b.Slot, want.Buffer))
		}
		f.put(&b.Block, set.BlockAt(v.Area, b.Slot))
	}
	return nil
}
