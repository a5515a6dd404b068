package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/quorum"
)

const (
	// toolSlots are kept from ordinary hosts, so that forget can always join.
	toolSlots = 2
	// choice is among how many slots a joiner picks at random: enough that two seldom meet.
	choice = 32
)

// Config says how to join.
type Config struct {
	// HostID is chosen if it is 0. A Tool, such as forget, has the one after the last.
	HostID   int
	Tool     bool
	Name     string
	Timeouts delta.Timeouts
	// Fence is not 0 if StopOrphans returns only when the holders of every dead process
	// that joined with that Fence have gone.
	Fence       uint64
	StopOrphans func(context.Context) error
	// Former are this process's earlier members, whose holders have gone.
	Former   []*Member
	Progress func(message string)
}

// joiner is one call of Join.
type joiner struct {
	Config
	set     *store.Set
	machine Machine
	here    layout.Origin
	// ended are those that we know to have no holders, and outlived those whose host IDs we may have.
	ended, outlived []layout.Owner
}

// errLost says that the slot is not ours, and that nothing may be written there again.
var errLost = errors.New("another host has tried for the same slot")

// Join wins a slot, and starts renewing.
func Join(ctx context.Context, s *store.Set, c Config) (*Member, error) {
	j := &joiner{Config: c, set: s, machine: MachineOf(s)}
	j.here = j.machine.origin()
	j.here.Fence = c.Fence
	if err := s.ReadSettings(); err != nil {
		return nil, err
	} else if err := j.findEnded(ctx); err != nil {
		return nil, err
	}
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		m, err := j.try(ctx)
		if !errors.Is(err, errLost) {
			return m, err
		} else if err := env.Sleep(ctx, s.Env, env.Jitter(s.Env, pause)); err != nil {
			return nil, err
		} else if err := s.Survey(); err != nil {
			return nil, err
		}
	}
}

func (j *joiner) try(ctx context.Context) (*Member, error) {
	host, err := j.awaitID(ctx)
	if err != nil {
		return nil, err
	}
	m, err := j.pick(host)
	if err != nil {
		return nil, err
	}
	if err = m.win(); err == nil {
		err = m.announce()
	}
	if err != nil {
		m.abandon(err)
		return nil, err
	}
	if err := j.keepID(ctx, m); err != nil {
		return nil, errors.Join(err, m.Leave())
	}
	m.Term.Start(func(bool) error { return m.Renew() }, &m.urgent)
	return m, nil
}

// pick returns a member that has reserved an open slot, and has yet to win it.
func (j *joiner) pick(host delta.Owner) (*Member, error) {
	s := j.set
	doors, err := s.Doors()
	if err != nil {
		return nil, err
	}
	open := OpenSlots(s, doors)
	if len(open) == 0 || len(open) <= toolSlots && !j.Tool {
		return nil, fmt.Errorf("%w: the lockspace's %d slots are used up%s", errs.ErrNoHostID, s.Slots(), describeSilent(s, doors))
	}
	some, first := min(len(open), choice), int(j.set.Env.Random()%choice)
	open = slices.Concat(open[first%some:some], open[:first%some], open[some:])
	// The slot that we left last is nobody else's first choice, and one with a knock may be about to be won.
	rank := func(o layout.Owner) int {
		if last := s.Peer(o.Slot); doors.LastKnock(o.Slot).Nonce != 0 {
			return 3
		} else if last.Origin.Machine == j.here.Machine && last.Host.Host == host.Host {
			return 0
		} else if last.Generation == 0 {
			return 1
		}
		return 2
	}
	slices.SortStableFunc(open, func(a, b layout.Owner) int { return rank(a) - rank(b) })
	for _, o := range open {
		release, failed := j.machine.reserve(o.Slot)
		if err = failed; err == nil {
			return j.newMember(o, host, release), nil
		}
	}
	return nil, fmt.Errorf("reserving a slot: %w", err)
}

// OpenSlots returns those that can be won, each with its generation.
func OpenSlots(s *store.Set, doors store.Doors) (open []layout.Owner) {
	freed, gone := s.Config().Freed, s.Gone()
	for slot := range s.Slots() {
		last, _ := s.Standing(slot)
		if g := doors.OpenFor(slot); g >= freed[slot].Floor && g > max(gone[slot], last.Generation) {
			open = append(open, layout.Owner{Slot: slot, Generation: g})
		}
	}
	return open
}

func describeSilent(s *store.Set, doors store.Doors) string {
	var hosts []string
	for _, o := range Occupants(s, doors) {
		if o.Liveness != delta.Live {
			hosts = append(hosts, fmt.Sprintf("%d (%q)", o.HostID, o.Name))
		}
	}
	if len(hosts) == 0 {
		return ""
	}
	return "; of these hosts, run leasefs forget for any that is gone for good: " + strings.Join(hosts, ", ")
}

func (j *joiner) newMember(o layout.Owner, host delta.Owner, release func()) *Member {
	e := j.set.Env
	m := &Member{Set: j.set, Term: delta.NewTerm(e, j.Timeouts), Own: o, nonce: e.Random() | 1, release: release, incoming: map[layout.Area]layout.Request{}}
	m.Term.Renewed(e.Now())
	m.beat = layout.Heartbeat{
		Stamp: layout.Stamp{Generation: o.Generation}, State: layout.Joined, Host: host, Name: j.Name, Timeouts: j.Timeouts, Nonce: m.nonce, Origin: j.here,
		// Those that the slot's last owner listed may be paused still.
		Dead: slices.Concat(j.ended, j.set.Peer(o.Slot).Dead),
	}
	return m
}

// win is Lamport's splitter, on each disk. Of all who try for one generation, at most
// one passes on any disk, however late their writes land.
func (m *Member) win() error {
	s, slot, generation := m.Set, m.Own.Slot, m.Own.Generation
	ours := layout.Knock{Generation: generation, Nonce: m.nonce, HostID: int(m.beat.Host.Host), Name: m.beat.Name}
	won, err := store.Run(s, s.Config(), s.KnockAt(slot), func(d *store.Disk) (*store.Disk, error) {
		var before, after layout.Knock
		var door layout.Door
		if err := d.Get(&before, s.KnockAt(slot)); err != nil || before.Generation != generation {
			return d, cmp.Or(err, errLost)
		}
		if err := d.Put(m.Term, &ours, s.KnockAt(slot)); err != nil {
			return d, err
		}
		if err := d.Get(&door, s.DoorAt(slot)); err != nil || door != (layout.Door{Generation: generation, Open: true}) {
			return d, cmp.Or(err, errLost)
		}
		if err := d.Put(m.Term, &layout.Door{Generation: generation}, s.DoorAt(slot)); err != nil {
			return d, err
		}
		if err := d.Get(&after, s.KnockAt(slot)); err != nil || after != ours {
			return d, cmp.Or(err, errLost)
		}
		return d, d.ReadHead()
	})
	if err == nil || err == store.ErrChanged {
		err = s.ReadSettings()
	}
	// A disk that has replaced one of those may have been given the door open.
	c := s.Config()
	won = slices.DeleteFunc(won, func(d *store.Disk) bool { return !slices.Contains(c.Members, d) })
	if err == nil && (!quorum.IsMajority(len(won), len(c.Members)) || generation < c.Freed[slot].Floor) {
		return errLost
	}
	return err
}

// announce writes the heartbeat, and then reads the settings: whoever changes those
// does the reverse, so one of us sees the other.
func (m *Member) announce() error {
	for s := m.Set; ; {
		before := s.Config()
		if err := m.Renew(); err != nil {
			return err
		} else if err := s.ReadSettings(); err != nil {
			return err
		} else if m.Own.Generation < s.Config().Freed[m.Own.Slot].Floor {
			return errLost
		} else if s.Config() == before {
			return m.Check()
		}
	}
}

// abandon gives up a slot that may not be ours.
func (m *Member) abandon(why error) {
	m.Term.End(why, 0)
	e := m.Set.Env
	e.Go(func() { // nothing waits for it, since a write may never return
		for !m.Term.Settled() {
			e.Wait(delta.RenewalPeriod)
		}
		m.release()
	})
}
