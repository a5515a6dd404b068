package sanlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// readStart reads the first size bytes, or zeros where the storage has none.
func readStart(dev blockio.Device, size int64) ([]byte, error) {
	return rindex.ReadPadded(dev, 0, min(size, dev.Capacity()), formatTimeout)
}

// checkBlank looks at all that formatting writes, and at the start of each area
// that a resource could get.
func checkBlank(dev blockio.Device, g ondisk.Geometry) error {
	buf, err := readStart(dev, rindex.FirstArea*g.Align)
	if err != nil {
		return err
	}
	if l := ondisk.DecodeLeader(buf); l.Magic == ondisk.DeltaMagic {
		return fmt.Errorf("%w: it holds lockspace %q", errs.ErrRefused, l.Lockspace)
	}
	for at, next := int64(0), int64(len(buf)); ; at, next = next, next+g.Align {
		if i := slices.IndexFunc(buf, func(b byte) bool { return b != 0 }); i >= 0 {
			return fmt.Errorf("%w: it has data at byte %d, and must be all zeros", errs.ErrRefused, at+int64(i))
		}
		if err != nil || next >= int64(rindex.FirstArea+g.MaxResources())*g.Align {
			return nil
		}
		buf = buf[:ondisk.MaxSector]
		if err = dev.Read(buf, next, formatTimeout); err != nil && !errors.Is(err, blockio.ErrPastEnd) {
			return err
		}
	}
}

// awaitSilence returns once every host with a slot on the storage has left or
// is dead. It trusts no geometry, since what it overwrites may be damaged.
func awaitSilence(ctx context.Context, e env.Env, dev blockio.Device, o FormatOptions) error {
	first, err := readBusySlots(dev)
	if err != nil || len(first) == 0 {
		return err
	}
	var slowest delta.Timeouts
	for _, slot := range first {
		if err := slot.CheckSlot(slot.Lockspace); errors.Is(err, errs.ErrUnsupported) {
			return fmt.Errorf("%w: host %q has not left, and its silence proves nothing: its slot is %v", errs.ErrRefused, slot.Name, err)
		}
		if t := slots.TimeoutsOf(slot, delta.Timeouts{IO: DefaultIOTimeout, Fence: delta.DefaultFence}); t.Dead() > slowest.Dead() {
			slowest = t
		}
	}
	var watch delta.Watch
	watch.Change(delta.Record{Joined: true, Timeouts: slowest}, delta.Never, e.Now())
	if o.Progress != nil {
		o.Progress(fmt.Sprintf("host %q has not left; watching for a sign of life for %v", first[0].Name, slowest.Dead()))
	}
	for last := false; !last; {
		if err := env.Sleep(ctx, e, 500*time.Millisecond); err != nil {
			return err
		}
		last = watch.Judge(e.Now()).Liveness == delta.Dead // as of before the read
		now, err := readBusySlots(dev)
		if err != nil || len(now) == 0 {
			return err
		}
		for _, slot := range now {
			if !slices.Contains(first, slot) {
				return fmt.Errorf("%w: host %d (%q) is using lockspace %q", errs.ErrRefused, slot.Owner.Host, slot.Name, slot.Lockspace)
			}
		}
	}
	if o.Forget {
		return nil
	}
	return checkEnded(e, dev, first)
}

// checkEnded refuses while a dead host's write could land in the new lockspace.
func checkEnded(e env.Env, dev blockio.Device, dead []ondisk.Slot) error {
	here := slots.OriginOf(e, files.Shares(dev))
	for _, slot := range dead {
		if (slots.Host{Slot: slot}).CheckEnded(e, here) != nil {
			return fmt.Errorf("%w: host %d (%q) is silent but may still deliver a write; if its machine has been switched off or restarted, add --forget",
				errs.ErrRefused, slot.Owner.Host, slot.Name)
		}
	}
	return files.Drain(formatTimeout, dev)
}

func readBusySlots(dev blockio.Device) ([]ondisk.Slot, error) {
	const largestLockspace = 8 * ondisk.MiB
	buf, err := readStart(dev, largestLockspace)
	var slots []ondisk.Slot
	for sector := range slices.Chunk(buf, ondisk.MinSector) {
		if ondisk.Magic(sector) != ondisk.DeltaMagic {
			continue
		}
		if slot := ondisk.DecodeSlot(sector); slot.Held() {
			slots = append(slots, slot)
		}
	}
	return slots, err
}
