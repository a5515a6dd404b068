package native

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/member"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// keepTidying does what is nobody's hurry. Whatever fails is tried again.
func (h *Host) keepTidying() {
	ctx, told := h.grants.Context(), 0
	h.freeLeftBehind(ctx) // at once, or a daemon that keeps crashing would use up the slots
	for env.Sleep(ctx, h.ls.env, env.Jitter(h.ls.env, 2*h.Term.Timeouts.Period())) == nil {
		h.ls.retireFormer()
		h.freeLeftBehind(ctx)
		h.dropRestored(ctx)
		if dead := h.countDead(); dead != told {
			if told = dead; dead >= layout.SpareSlots/2 {
				h.Warn(fmt.Errorf("%d of the lockspace's %d slots belong to dead hosts; run leasefs forget for those that are gone for good", dead, h.Set.Slots()))
			}
		}
	}
}

func (h *Host) countDead() int {
	return len(slices.DeleteFunc(h.Set.Peers(), func(p store.Peer) bool { return p.Liveness != delta.Dead }))
}

// freeLeftBehind frees the slots that this machine has left shut in crashes. Nobody else may.
func (h *Host) freeLeftBehind(ctx context.Context) {
	for _, p := range h.Set.Peers() {
		// Where an opening has begun, a joiner may be at work.
		freed := h.Set.Config().Freed[p.Slot]
		if p.Gone && p.Problem == nil && p.State != layout.Left && p.Generation >= freed.Floor && !h.canWrite(p) {
			_ = h.free(ctx, silentSlot{Occupant: member.Occupant{Owner: p.Owner(), Peer: p}, freed: freed})
		}
	}
}

func (h *Host) canWrite(p store.Peer) bool {
	return member.MachineOf(h.Set).CanWrite(p.Slot, p.Heartbeat, h.ls.env.Now()-h.Set.Opened)
}

// dropRestored takes a disk that has gone back out of the settings, since hosts that mount later could not tell.
func (h *Host) dropRestored(ctx context.Context) {
	for _, d := range h.Set.Config().Members {
		if !errors.Is(d.Ruin(), errs.ErrWentBack) {
			continue
		}
		_ = h.withSettings(ctx, nil, func(s *settings) error {
			i := slices.IndexFunc(s.Disks, func(listed layout.Disk) bool { return listed.ID == d.ID })
			if i < 0 {
				return nil
			}
			s.Disks[i].ID = 0
			return s.commit()
		})
	}
}
