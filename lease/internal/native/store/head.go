package store

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

// Survey reads the heartbeats from a majority.
func (s *Set) Survey() error {
	_, err := Step(s, Unordered, func(d *Disk) (*Disk, error) { return d, d.ReadHead() })
	return err
}

// ReadHead reads the label and the heartbeats. If it passes, whatever was read from
// the disk before had all that was written there: a wipe or a restore would show.
func (d *Disk) ReadHead() error {
	s, file := d.set, d.File()
	d.mu.Lock()
	before, last := d.seen, d.headErr
	d.mu.Unlock()
	if file == nil || errors.Is(last, errs.ErrWentBack) {
		return last
	}
	began, inPlace := s.Env.Now(), d.beginCheck()
	var h head
	err := view(file, 0, s.HeartbeatAt(s.Slots()), s.Timeout, func(sectors []byte) { h = d.decodeHead(sectors) })
	if err = cmp.Or(inPlace(), err); err == nil {
		err = s.checkEndOf(file)
	}
	if errors.Is(err, blockio.ErrPastEnd) {
		err = fmt.Errorf("%w: it has been cut short", errs.ErrWentBack)
	} else if err == nil {
		if err = h.label.err; err == nil {
			err = s.checkLabel(h.label.record, d.ID)
		}
	}
	for slot, beat := range h.beats {
		if err == nil && beat.err == nil && beat.record.Compare(before[slot]) < 0 {
			err = errs.ErrWentBack
		}
	}
	if d.File() != file {
		return cmp.Or(err, errUnread) // what was read before may be the other file's
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !errors.Is(d.headErr, errs.ErrWentBack) {
		d.headErr = err
	}
	for slot := 0; slot < s.Slots() && d.headErr == nil; slot++ {
		if beat := h.beats[slot]; beat.err != nil {
			s.peers[slot].flaw = beat.err
		} else {
			d.readAt[slot] = max(d.readAt[slot], began)
			d.saw(slot, &beat.record)
		}
	}
	return d.headErr
}

// PutHeartbeat writes our own, which from then on must not go back.
func (d *Disk) PutHeartbeat(g Gate, slot int, beat layout.Heartbeat) error {
	if err := d.Put(g, &beat, d.set.HeartbeatAt(slot)); err != nil {
		return err
	}
	d.set.mu.Lock()
	defer d.set.mu.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.saw(slot, &beat)
	d.set.peers[slot].watch.Wrote()
	return nil
}

// saw runs under both locks.
func (d *Disk) saw(slot int, beat *layout.Heartbeat) {
	if beat.Compare(d.seen[slot]) > 0 {
		d.seen = slices.Clone(d.seen) // reads under way have the old one
		d.seen[slot] = beat.Stamp
	}
	d.set.hear(slot, beat, d.readAt[slot])
}

// beginCheck asks whether other hosts would still find this very file.
func (d *Disk) beginCheck() func() error {
	if file, ok := d.File().(*files.File); ok {
		return file.BeginCheck(d.set.Timeout)
	}
	return func() error { return nil }
}

// checkEndOf follows beginCheck. A write to a file that was cut short makes what is before it read as empty.
func (s *Set) checkEndOf(dev blockio.Device) error {
	if file, ok := dev.(*files.File); !ok || !file.MayEndBefore(s.Size()) {
		return nil
	}
	return s.readEnd(dev)
}

func (s *Set) readEnd(dev blockio.Device) error {
	return dev.Read(make([]byte, s.SectorSize), s.Size()-s.Sectors(1), s.Timeout)
}

// CheckFiles gives files.ErrRemoved if so many have gone that the rest are no majority.
func (s *Set) CheckFiles() error {
	_, err := Step(s, Unordered, func(d *Disk) (*Disk, error) { return d, d.beginCheck()() })
	removed := 0
	for _, d := range s.Config().Members {
		if err != nil && errors.Is(d.beginCheck()(), files.ErrRemoved) {
			removed++
		}
	}
	if err != nil && 2*removed < len(s.Config().Members) {
		return errors.New(err.Error()) // which says nothing either way
	}
	return err
}

func (s *Set) checkLabel(l layout.Label, id uint64) error {
	switch {
	case l.Lockspace != s.Lockspace:
		return fmt.Errorf("%w: the storage was formatted again; its UUID is now %s, not %s", errs.ErrNotLockspace, format.UUID(l.UUID), format.UUID(s.UUID))
	case l.ID != id:
		return fmt.Errorf("%w: it has become another disk of the lockspace", errs.ErrNotLockspace)
	}
	return CheckStage(l)
}

// CheckStage returns why a disk with that label is not in service.
func CheckStage(l layout.Label) error {
	switch l.Stage {
	case layout.Filling, layout.Filled:
		return fmt.Errorf("%w: %w", errs.ErrNotLockspace, errs.ErrUnfinished)
	case layout.Retiring:
		return fmt.Errorf("%w: lockspace %q is being converted; if that was cut short, run it again", errs.ErrNotLockspace, l.Name)
	case layout.Retired:
		return fmt.Errorf("%w: lockspace %q was converted, and is now the one with UUID %s", errs.ErrNotLockspace, l.Name, format.UUID(l.Successor))
	}
	return nil
}
