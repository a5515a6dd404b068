package member

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// awaitID returns a host ID that no other host has. It waits to see whether those that
// are in the way live.
func (j *joiner) awaitID(ctx context.Context) (delta.Owner, error) {
	for told := false; !j.Tool; told = true {
		rivals := j.rivals()
		if host, ok := j.chooseID(rivals); ok {
			return host, nil
		}
		i := slices.IndexFunc(rivals, func(p store.Peer) bool { return p.Liveness != delta.Live })
		switch {
		case i < 0 && j.HostID == 0:
			return delta.Owner{}, fmt.Errorf("%w: all %d host IDs are in use", errs.ErrNoHostID, j.set.Hosts)
		case i < 0:
			return delta.Owner{}, errInUse(rivals[0])
		case !told && j.Progress != nil:
			p := rivals[i]
			j.Progress(fmt.Sprintf("host ID %d belongs to %q, which has not left; watching for a sign of life for up to %v", p.Host.Host, p.Name, p.Timeouts.Dead()))
		}
		if err := env.Sleep(ctx, j.set.Env, rivals[i].Timeouts.Period()/4); err != nil {
			return delta.Owner{}, err
		} else if err := j.set.Survey(); err != nil {
			return delta.Owner{}, err
		}
	}
	return delta.Owner{Host: uint64(j.set.Hosts) + 1, Generation: 1}, nil
}

func errInUse(by store.Peer) error {
	return fmt.Errorf("%w: host ID %d is in use by %q", errs.ErrNoHostID, by.Host.Host, by.Name)
}

// rivals returns the hosts that may still have an ID that would do for us.
func (j *joiner) rivals() (rivals []store.Peer) {
	for _, p := range j.set.Peers() {
		switch {
		case p.Gone || p.Host.Host > uint64(j.set.Hosts) || j.HostID != 0 && p.Host.Host != uint64(j.HostID):
		case slices.Contains(j.ended, p.Owner()) || slices.Contains(j.outlived, p.Owner()):
		case p.Liveness == delta.Dead:
			j.outlived = append(j.outlived, p.Owner())
		default:
			rivals = append(rivals, p)
		}
	}
	return rivals
}

// chooseID prefers this host's last, then one that was never used, and then one whose slot is free.
func (j *joiner) chooseID(rivals []store.Peer) (host delta.Owner, ok bool) {
	const earlier, unused, left, dead, taken = -1, 0, 1, 2, 3
	ranks, generations := make([]int, j.set.Hosts+1), map[uint64]uint64{}
	for _, p := range j.set.Peers() {
		id := p.Host.Host
		if generations[id] = max(generations[id], p.Host.Generation); id >= uint64(len(ranks)) || ranks[id] == earlier {
			continue
		} else if p.Origin.Machine == j.here.Machine && p.Name == j.Name {
			ranks[id] = earlier
		} else if p.Liveness == delta.Free {
			ranks[id] = max(ranks[id], left)
		} else {
			ranks[id] = dead
		}
	}
	for _, p := range rivals {
		ranks[p.Host.Host] = taken
	}
	best := j.HostID
	if best == 0 {
		first := int(j.set.Env.Random() % uint64(j.set.Hosts))
		for i := range j.set.Hosts {
			if id := 1 + (first+i)%j.set.Hosts; best == 0 || ranks[id] < ranks[best] {
				best = id
			}
		}
	}
	return delta.Owner{Host: uint64(best), Generation: min(generations[uint64(best)]+1, layout.MaxBallot)}, ranks[best] != taken
}

// keepID follows the announcement, after which any host that has chosen the same shows.
func (j *joiner) keepID(ctx context.Context, m *Member) error {
	j.outlived = append(j.outlived, m.Own)
	for !j.Tool {
		rivals := j.rivals()
		if !slices.ContainsFunc(rivals, func(p store.Peer) bool { return p.Host.Host == m.Owner().Host }) {
			break
		}
		host, ok := j.chooseID(rivals)
		if !ok {
			return errLost // the rival may give way too, and the next try will tell
		}
		m.mu.Lock()
		m.beat.Host = host
		m.mu.Unlock()
		if err := m.announce(); err != nil || ctx.Err() != nil {
			return cmp.Or(err, context.Cause(ctx))
		}
	}
	return nil
}
