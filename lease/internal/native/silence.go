package native

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/member"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// busySlot is one whose host has not left.
type busySlot struct {
	slot int
	layout.Heartbeat
}

// readBusySlots goes by any number of one lockspace's disks, in any stage.
func readBusySlots(disks []store.Found) (busy []busySlot, err error) {
	g := disks[0].Label.Geometry
	beats, opened := make([]layout.Heartbeat, g.Slots()), make([]uint64, g.Slots())
	for _, d := range disks {
		sectors := make([]byte, g.DoorAt(g.Slots()))
		if err := d.Device.Read(sectors, 0, fillTimeout); err != nil {
			return nil, err
		}
		for slot := range beats {
			// Damage hides no host that lives, since that writes its heartbeat anew.
			var beat layout.Heartbeat
			if at := g.HeartbeatAt(slot); layout.Decode(&beat, layout.Address{Disk: d.Label.ID, Offset: at}, sectors[at:]) == nil && beat.Compare(beats[slot].Stamp) > 0 {
				beats[slot] = beat
			}
			var door layout.Door
			if at := g.DoorAt(slot); layout.Decode(&door, layout.Address{Disk: d.Label.ID, Offset: at}, sectors[at:]) == nil {
				opened[slot] = max(opened[slot], door.Generation)
			}
		}
	}
	for slot, beat := range beats {
		if beat.Generation >= opened[slot] && (beat.State == layout.Joined || beat.State == layout.Ended) {
			busy = append(busy, busySlot{slot, beat})
		}
	}
	return busy, nil
}

// AwaitSilence returns once every host of the lockspace on those disks has left or is dead.
// Unless forget is set, none may have a write in flight either.
func AwaitSilence(ctx context.Context, e env.Env, disks []store.Found, forget bool, progress func(string)) error {
	first, err := readBusySlots(disks)
	if err != nil || len(first) == 0 {
		return err
	}
	var longest delta.Timeouts
	for _, s := range first {
		if s.Timeouts.Dead() > longest.Dead() {
			longest = s.Timeouts
		}
	}
	if progress != nil {
		progress(fmt.Sprintf("host %q has not left; watching for a sign of life for %v", first[0].Name, longest.Dead()))
	}
	label, since, now := disks[0].Label, e.Now(), first
	for last := false; !last && len(now) > 0; {
		if err := env.Sleep(ctx, e, longest.Period()/2); err != nil {
			return err
		}
		last = e.Now()-since > longest.Dead()
		if now, err = readBusySlots(disks); err != nil {
			return err
		}
		for _, s := range now {
			if !slices.ContainsFunc(first, func(o busySlot) bool { return o.slot == s.slot && o.Stamp == s.Stamp }) {
				return fmt.Errorf("%w: host %d (%q) is using lockspace %q", errs.ErrRefused, s.Host.Host, s.Name, label.Name)
			}
		}
	}
	if forget {
		return nil
	}
	return checkEnded(e, disks, now, e.Now()-since)
}

func checkEnded(e env.Env, disks []store.Found, dead []busySlot, watched time.Duration) error {
	here := member.Machine{Env: e, UUID: disks[0].Label.UUID, Timeout: fillTimeout}
	for _, d := range disks {
		here.Disks = append(here.Disks, d.Device)
	}
	for _, s := range dead {
		if here.CanWrite(s.slot, s.Heartbeat, watched) {
			return fmt.Errorf("%w: host %d (%q) is silent but may still deliver a write; if its machine has been switched off or restarted, add --forget",
				errs.ErrRefused, s.Host.Host, s.Name)
		}
	}
	return nil
}
