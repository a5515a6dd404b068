package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/member"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

const forgetter = "leasefs-forget"

// silentSlot is one that is to be freed, as it was when that was decided.
type silentSlot struct {
	member.Occupant
	freed layout.Freed
	// stillShut is nil where no opening can have begun.
	stillShut func() error
}

// Forget frees each slot of the host ID that shows no life.
func (ls *Lockspace) Forget(ctx context.Context, hostID int, progress func(message string)) error {
	names, err := ls.current()
	if err = cmp.Or(err, ls.CheckJoin(format.JoinOptions{HostName: forgetter}), ls.denied()); err != nil {
		return err
	}
	set := names.set
	silent, err := slotsOf(set, hostID)
	if err != nil || len(silent) == 0 {
		_, never := ls.Peer(hostID)
		return errors.Join(err, never)
	}
	for i, s := range silent {
		if s.Liveness == delta.Live {
			continue // the watch drops it, unless it has only just gone silent
		}
		if silent[i].stillShut, err = member.Shut(set, s.Owner); err != nil {
			return err
		}
	}
	if silent, err = ls.watch(ctx, set, silent, progress); err != nil {
		return err
	}
	return ls.asTool(ctx, forgetter, func(h *Host) (err error) {
		for _, s := range silent {
			err = errors.Join(err, h.free(ctx, s))
		}
		return err
	})
}

func slotsOf(set *store.Set, hostID int) (slots []silentSlot, err error) {
	if err := set.ReadSettings(); err != nil {
		return nil, err
	}
	doors, err := set.Doors()
	if err != nil {
		return nil, err
	}
	for _, o := range member.Occupants(set, doors) {
		if o.HostID == hostID {
			slots = append(slots, silentSlot{Occupant: o, freed: set.Config().Freed[o.Slot]})
		}
	}
	return slots, nil
}

// watch returns those that stay as they are for 8T + W.
func (ls *Lockspace) watch(ctx context.Context, set *store.Set, slots []silentSlot, progress func(string)) ([]silentSlot, error) {
	first, longest := slots[0], delta.Timeouts{}
	for _, s := range slots {
		if longest = longest.AtLeast(s.Peer.Timeouts); s.Peer.Problem != nil {
			longest = longest.AtLeast(set.Timeouts.Cautious())
		} else if s.Generation > s.Peer.Generation {
			longest = longest.AtLeast(set.Timeouts)
		}
	}
	if progress != nil {
		progress(fmt.Sprintf("host ID %d belongs to %q, which has not left; watching for a sign of life for %v", first.HostID, first.Name, longest.Dead()))
	}
	for since, last := ls.env.Now(), false; !last; {
		if err := env.Sleep(ctx, ls.env, longest.Period()/2); err != nil {
			return nil, err
		}
		last = ls.env.Now()-since > longest.Dead()
		now, err := slotsOf(set, first.HostID)
		if err != nil {
			return nil, err
		}
		if slots = slices.DeleteFunc(slots, func(s silentSlot) bool { return !slices.ContainsFunc(now, s.isSame) }); len(slots) > 0 {
			continue
		} else if len(now) > 0 {
			return nil, first.errLives()
		}
		break // it has left, or was freed
	}
	return slots, nil
}

func (s silentSlot) isSame(o silentSlot) bool {
	return s.Owner == o.Owner && s.Peer.Stamp == o.Peer.Stamp && s.freed == o.freed && (s.Peer.Problem == nil) == (o.Peer.Problem == nil)
}

func (s silentSlot) errLives() error {
	return fmt.Errorf("%w: host ID %d is in use by %q", errs.ErrNoHostID, s.HostID, s.Name)
}

// free opens a slot whose owner has no write in flight. Its floor comes first, and then a
// look at the heartbeat: a joiner does the reverse, so one of us sees the other.
func (h *Host) free(ctx context.Context, slot silentSlot) error {
	return h.withSettings(ctx, nil, func(s *settings) error {
		if s.Freed[slot.Slot] != slot.freed {
			return nil // another host has seen to it
		}
		unchanged := func() error {
			err := h.Set.Survey()
			if now := h.Set.Peer(slot.Slot); err == nil && (now.Stamp != slot.Peer.Stamp || now.Problem != nil && slot.Peer.Problem == nil) {
				return slot.errLives()
			} else if err == nil && slot.stillShut != nil {
				return slot.stillShut()
			}
			return err
		}
		if err := unchanged(); err != nil {
			return err
		}
		// Its owner may have begun to open it for the next generation.
		freed := layout.Freed{Gone: slot.Peer.Generation, Floor: max(slot.Generation, slot.freed.Floor) + 2}
		if slot.Peer.Problem != nil {
			freed.Gone = slot.Generation
		}
		s.Freed[slot.Slot] = freed
		if err := s.commit(); err != nil {
			return err
		} else if err := unchanged(); err != nil {
			return err
		}
		return member.Open(h.Set, h.Term, layout.Owner{Slot: slot.Slot, Generation: freed.Floor})
	})
}
