package paxos

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// lag is how far a disk may fall behind the majority before it misses steps.
const lag = 50 * time.Millisecond

// Lanes keeps the steps on each copy of a resource in order, although callers
// do not wait for the slowest disk. All of a host's Areas must share one.
type Lanes struct {
	Env env.Env

	mu    sync.Mutex
	lanes map[Disk]*lane
}

type lane struct {
	env.Line
	sound ondisk.Geometry // of the leader last read there; zero after any failure
}

func (l *Lanes) of(d Disk) *lane {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lanes == nil {
		l.lanes = map[Disk]*lane{}
	}
	if l.lanes[d] == nil {
		l.lanes[d] = &lane{}
	}
	return l.lanes[d]
}

// run writes only where it has seen the resource's leader: the majority says
// nothing about what this disk holds, and one that has failed may come back as another.
func (l *lane) run(r *replica, s step) (view, error) {
	if g := r.Geometry; s.sector != nil && l.sound != g {
		if _, err := l.run(r, step{read: true}); err != nil {
			return view{}, err
		}
		if l.sound != g {
			return view{}, fmt.Errorf("%w: one copy has geometry %v, and the others %v", errs.ErrDamaged, l.sound, g)
		}
	}
	v, err := r.run(s)
	if err == nil && s.read {
		l.sound = r.Geometry
	} else if err != nil {
		l.sound = ondisk.Geometry{}
	}
	return v, err
}

func isFlaw(err error) bool {
	return errors.Is(err, errs.ErrDamaged) || errors.Is(err, errs.ErrUnsupported)
}

// tally collects the outcome of one step on each disk.
type tally struct {
	disks   int
	decided chan struct{} // closed when most have succeeded, or all have answered

	mu       sync.Mutex
	copies   []view
	flawed   view
	failures []error
}

func (t *tally) add(v view, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if env.Closed(t.decided) {
		return
	}
	if err == nil {
		t.copies = append(t.copies, v)
	} else if t.failures = append(t.failures, err); isFlaw(err) {
		t.flawed = v
	}
	if 2*len(t.copies) > t.disks || len(t.copies)+len(t.failures) == t.disks {
		close(t.decided)
	}
}

func (a *Area) onMajority(s step) (view, error) {
	t := &tally{disks: len(a.Disks), decided: make(chan struct{})}
	for _, d := range a.Disks {
		if a.Lanes == nil {
			t.add(new(lane).run(a.replica(d), s))
		} else {
			a.Lanes.start(a.replica(d), s, t)
		}
	}
	if a.Lanes != nil {
		a.Lanes.Env.Wait(env.Forever, t.decided)
	}
	if a.isMajority(len(t.copies)) {
		return merge(t.copies)
	}
	// Bad bytes are the cause only if they leave no majority by themselves.
	failures := slices.DeleteFunc(slices.Clone(t.failures), isFlaw)
	if !a.isMajority(len(failures) + len(t.copies)) {
		failures = t.failures
	}
	return t.flawed, fmt.Errorf("only %d of its %d disks work: %w", len(t.copies), t.disks, errors.Join(failures...))
}

func (l *Lanes) start(r *replica, s step, t *tally) {
	lane := l.of(r.disk)
	place := lane.Join()
	l.Env.Go(func() {
		defer lane.Leave(place)
		if !env.Closed(place) {
			l.Env.Wait(r.Timeout, place, t.decided)
			l.Env.Wait(lag, place)
		}
		if env.Closed(place) {
			t.add(lane.run(r, s))
		} else {
			t.add(view{}, blockio.ErrPending)
		}
	})
}

// merge keeps the latest state of each record among the disks' copies.
func merge(copies []view) (view, error) {
	v := copies[0]
	for _, c := range copies[1:] {
		if c.leader.SectorSize != v.leader.SectorSize || c.leader.NumHosts != v.leader.NumHosts || c.leader.MaxHosts != v.leader.MaxHosts {
			return v, fmt.Errorf("%w: its copies differ in sector size, num_hosts or max_hosts", errs.ErrDamaged)
		}
		v.unanimous = v.unanimous && c.leader == v.leader
		if c.leader.Lver > v.leader.Lver || c.leader.Lver == v.leader.Lver && !c.leader.Held() {
			v.leader = c.leader
		}
		for _, b := range c.blocks {
			i, found := slices.BinarySearchFunc(v.blocks, b.host, func(o hostBlock, host uint64) int { return cmp.Compare(o.host, host) })
			if found {
				v.blocks[i].Block = later(v.blocks[i].Block, b.Block)
			} else {
				v.blocks = slices.Insert(v.blocks, i, b)
			}
		}
	}
	return v, nil
}

func later(a, b ondisk.Block) ondisk.Block {
	if cmp.Or(cmp.Compare(a.Lver, b.Lver), cmp.Compare(a.Mbal, b.Mbal), cmp.Compare(a.Bal, b.Bal), cmp.Compare(a.Queue.Beat, b.Queue.Beat)) < 0 {
		a, b = b, a
	}
	// An earlier generation's flag says nothing about this one's use of the lver.
	sameWriter := a.Mbal == b.Mbal || a.Tag.Generation != 0 && a.Tag.Generation == b.Tag.Generation
	a.Released = a.Released || a.Lver == b.Lver && sameWriter && b.Released
	if b.Shared && !a.Shared && a.Tag.Generation == 0 {
		// Nothing orders sanlock's mode blocks, so a sharer on any disk counts.
		a.Shared, a.SharedGeneration = true, b.SharedGeneration
	}
	return a
}
