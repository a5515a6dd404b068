package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/quorum"
)

// awaitOthers refuses to take a disk that works from a host that cannot do without it. Only
// the host may know that another is cut off or has gone back, but it stops renewing there.
func (r Replacement) awaitOthers(ctx context.Context, h *Host, place int) error {
	members := h.Set.Config().Members
	if members[place].ReadHead() != nil {
		return nil
	}
	others := slices.Delete(slices.Clone(members), place, place+1)
	return r.awaitEach(ctx, h, h.Set.Timeout, func(p store.Peer) error {
		used := slices.DeleteFunc(slices.Clone(others), func(d *store.Disk) bool { return heartbeatOn(h.Set, d, p).Compare(p.Stamp) < 0 })
		if quorum.IsMajority(len(used), len(members)) {
			return nil
		}
		return fmt.Errorf("%w: without %s host %d (%q) would have only %d of the %d disks; replace a failed one first",
			errs.ErrInvalid, r.Old, p.Host.Host, p.Name, len(used), len(members))
	})
}

// heartbeatOn is empty if the disk cannot be read.
func heartbeatOn(set *store.Set, d *store.Disk, p store.Peer) (there layout.Heartbeat) {
	if d.Get(&there, set.HeartbeatAt(p.Slot)) != nil {
		return layout.Heartbeat{}
	}
	return there
}

// awaitEach returns what some hosts still lack after so long. One that is silent is left to expire.
func (r Replacement) awaitEach(ctx context.Context, h *Host, patience time.Duration, lacks func(store.Peer) error) error {
	peers, tell := h.Set.Peers(), sync.OnceFunc(func() { r.Progress("waiting for a silent host to expire") })
	for e, began := h.ls.env, h.ls.env.Now(); ; {
		var silent, lacking error
		for _, p := range peers {
			if latest, gone := h.Set.Standing(p.Slot); p.Generation > gone && latest.Stamp == p.Stamp {
				silent = cmp.Or(silent, lacks(p))
			} else if p.Generation > gone {
				lacking = errors.Join(lacking, lacks(p))
			}
		}
		if late := e.Now()-began > patience; lacking == nil && silent == nil || lacking != nil && late {
			return lacking
		} else if late {
			tell()
		}
		if err := h.grants.SleepUntil(ctx, e.Now()+h.Term.Timeouts.Period()/4); err != nil {
			return err
		}
	}
}

// awaitHosts returns when no step of any host can count the old disk any more.
func (r Replacement) awaitHosts(ctx context.Context, h *Host) error {
	version, toldAt := h.Set.Config().Version, h.ls.env.Now()
	for {
		if err := h.Set.Survey(); err != nil {
			return err
		}
		peers := h.Set.Peers()
		i := slices.IndexFunc(peers, func(p store.Peer) bool { return p.Problem != nil || !p.Gone && p.Settings.Compare(version) < 0 })
		if i < 0 {
			return nil
		} else if now := h.ls.env.Now(); now-toldAt > progressPeriod {
			toldAt = now + 4*progressPeriod
			r.Progress(fmt.Sprintf("waiting for host %d (%q) to drop the old disk, or to expire", peers[i].Host.Host, peers[i].Name))
		}
		if err := h.grants.SleepUntil(ctx, h.ls.env.Now()+h.Term.Timeouts.Period()/4); err != nil {
			return err
		}
	}
}

// awaitUse returns when each host renews on the new disk, so that another can be lost.
func (r Replacement) awaitUse(ctx context.Context, h *Host, d *store.Disk) error {
	if err := r.awaitHosts(ctx, h); err != nil {
		return err
	}
	version := h.Set.Config().Version
	return r.awaitEach(ctx, h, 5*h.Set.Timeout, func(p store.Peer) error {
		if heartbeatOn(h.Set, d, p).Settings.Compare(version) >= 0 {
			return nil
		}
		return fmt.Errorf("the disk is replaced, but host %d (%q) does not use %s; give it that path, or mount it again with the one that it has",
			p.Host.Host, p.Name, r.New.Path)
	})
}
