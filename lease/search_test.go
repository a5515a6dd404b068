//go:build !race

package lease

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

var deepSearch = flag.Bool("deep", false, "make TestEverySchedule take minutes, with wider bounds")

// race is a case for exhaustive search.
type race struct {
	// rounds has a word for each host and a letter for each of its tries: x is
	// exclusive, s shared, u shared and then upgraded, d exclusive and then downgraded.
	rounds string
	// sleeps is how often a try may back off or wait before it is cancelled.
	sleeps      int
	preemptions int
}

const anyNumber = -1

func TestEverySchedule(t *testing.T) {
	races := []race{{"x x", 0, anyNumber}, {"xx xx", 1, 2}, {"x x x", 0, 2}, {"u xs", 0, 2}}
	if *deepSearch {
		races = []race{
			{"xx xx", 1, 3}, {"xs sx", 0, 3}, {"d x", 0, anyNumber}, {"u u", 0, 4},
			{"x x x", 0, 3}, {"xx x x", 0, 2}, {"s x u", 0, 2},
		}
	}
	for _, r := range races {
		for _, descending := range []bool{false, true} {
			began := time.Now()
			found, err := r.search(descending).Run()
			fmt.Printf("%q, %d sleeps, %d preemptions, descending %v: %d schedules, %d states, %v\n",
				r.rounds, r.sleeps, r.preemptions, descending, found.Schedules, found.States, time.Since(began).Round(time.Second))
			if err != nil || found.Schedules < 100 {
				t.Fatalf("%+v: %v", r, err)
			}
		}
	}
}

func (r race) search(descending bool) *sim.Search {
	const area = rindex.FirstArea * align
	hosts := strings.Fields(r.rounds)
	s := shape{sectorSize: 512, hostIDs: len(hosts), areas: 1, ioTimeout: 255 * time.Second}
	image := sim.Image{}
	for off, sector := range s.image() {
		image[off] = sector
	}
	head := ondisk.NewResource(ondisk.NewResourceLeader(s.geometry(), "jobs", "r", len(hosts)), 1024)
	image[area], image[align+512] = head[:512], make([]byte, 512)
	ondisk.Entry{Offset: area, Name: "r"}.Encode(image[align+512])
	return &sim.Search{
		SectorSize: 512, Image: image, Preemptions: r.preemptions, Descending: descending,
		Racy: func(host int, write bool, off int64) bool {
			sector := int(off-area) / 512
			return off >= area && sector != ondisk.RequestSector && (write || sector != ondisk.BlockSector(uint64(host+1)))
		},
		Begin: func(schedule *sim.Schedule) (work []func()) {
			judge := &raceJudge{schedule: schedule}
			for i, rounds := range hosts {
				racer := judge.join(i+1, r.sleeps)
				work = append(work, func() { racer.run(rounds) })
			}
			return work
		},
	}
}

// raceJudge watches one schedule.
type raceJudge struct {
	schedule           *sim.Schedule
	exclusive, sharers int
}

type racer struct {
	*raceJudge
	actor    *sim.Actor
	host     *Host
	resource Resource
	sleeps   int
}

func (j *raceJudge) join(id, sleeps int) *racer {
	r := &racer{raceJudge: j, actor: j.schedule.NewActor(), sleeps: sleeps}
	ls, err := open(r.actor, r.actor, Options{})
	if err == nil {
		r.host, err = newHost(ls.sanlock().JoinAlone(background, format.JoinOptions{HostID: id, HostName: "h"}))
	}
	if err == nil {
		r.resource, err = ls.Lookup("r")
	}
	if err != nil {
		panic(err)
	}
	return r
}

// limited returns a context that ends after the racer's share of sleeps.
func (r *racer) limited() context.Context {
	ctx, cancel := context.WithCancel(background)
	left := r.sleeps
	r.actor.OnSleep = func() {
		if left--; left < 0 {
			cancel()
		}
	}
	return ctx
}

func (r *racer) succeeded(err error) bool {
	if _, held := errors.AsType[*HeldError](err); err != nil && !held && !errors.Is(err, context.Canceled) {
		r.schedule.Fail(err)
	}
	return err == nil
}

func (r *racer) run(rounds string) {
	defer r.actor.Restart(len(rounds))
	for stage, round := range rounds {
		if !r.host.grants.Idle() {
			r.schedule.Fail(errors.New("the host remembers something of its last try"))
		}
		r.actor.Restart(stage)
		l, err := r.host.Acquire(r.limited(), r.resource, AcquireOptions{NoWait: true, Shared: round == 's' || round == 'u'})
		if !r.succeeded(err) {
			continue
		}
		r.begin(l)
		if round == 'u' && r.succeeded(l.Upgrade(r.limited())) {
			r.sharers--
			r.begin(l)
		} else if round == 'd' {
			r.exclusive, r.sharers = r.exclusive-1, r.sharers+1
			r.succeeded(l.Downgrade())
			r.actor.Pause()
		}
		if l.Token() == 0 {
			r.sharers--
		} else {
			r.exclusive--
		}
		r.succeeded(l.Release())
	}
}

// begin counts a grant, and lets the other hosts run while it is held.
func (r *racer) begin(l *Lease) {
	if token := l.Token(); token == 0 {
		r.sharers++
	} else if r.exclusive++; token <= r.schedule.Memory {
		r.schedule.Fail(fmt.Errorf("token %d follows %d", token, r.schedule.Memory))
	} else {
		r.schedule.Memory = token
	}
	if r.exclusive > 0 && r.exclusive+r.sharers > 1 {
		r.schedule.Fail(fmt.Errorf("%d exclusive and %d shared holders", r.exclusive, r.sharers))
	}
	r.actor.Pause()
}
