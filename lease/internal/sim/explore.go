package sim

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
)

// Search tries every order in which a few hosts can read and write the sectors
// that they share. Each sector of a read is a step of its own.
//
// A host's clock moves only when it sleeps, and its randomness is fixed, so its
// state follows from what it has read. Two schedules that leave the same sectors,
// after each host has read the same, go on alike, and only one is followed.
type Search struct {
	SectorSize int
	Image      Image
	// Preemptions limits how often a host is stopped while it could go on. A host
	// that sleeps gives way for nothing. A negative number is no limit.
	Preemptions int
	// Descending makes a read take its sectors from the last to the first.
	Descending bool
	// Racy says whether another host writes or reads the sector at off.
	Racy func(host int, write bool, off int64) bool
	// Begin sets up one schedule, and returns what each host then does.
	Begin func(*Schedule) []func()
}

// Found is how large a search was.
type Found struct {
	Schedules int // followed to their end, or to a state seen before
	States    int
}

// Schedule is one order, from the start.
type Schedule struct {
	// Memory is whatever the checks remember that no host or sector shows.
	Memory uint64

	search  *Search
	sectors Image
	disk    uint64 // a digest of sectors
	actors  []*Actor
	racing  bool
	trace   []step
	failure error
}

type step struct {
	host  int
	write bool
	off   int64
}

// Actor is a host in a search. It is its own env.Env and blockio.Device. Only its
// first task runs, so it never renews, and must not sleep for as long as 8T.
type Actor struct {
	// OnSleep, if set, is called for each sleep.
	OnSleep func()

	schedule *Schedule
	number   int
	now      time.Duration
	random   uint64
	history  uint64 // a digest of all its steps
	slept    bool   // since its last step
	done     bool
	yield    func(struct{}) bool
	resume   func() (struct{}, bool)
}

var (
	_ env.Env        = (*Actor)(nil)
	_ blockio.Device = (*Actor)(nil)
)

// NewActor adds a host. They are numbered from 0.
func (s *Schedule) NewActor() *Actor {
	a := &Actor{schedule: s, number: len(s.actors), now: time.Hour, random: uint64(len(s.actors) + 1)}
	s.actors = append(s.actors, a)
	return a
}

// Fail ends the search.
func (s *Schedule) Fail(err error) {
	if s.failure == nil {
		s.failure = err
	}
}

func (*Actor) Wall() time.Time             { return time.Time{} }
func (a *Actor) Now() time.Duration        { return a.now }
func (a *Actor) Go(func()) <-chan struct{} { return nil }
func (a *Actor) SectorSize() int           { return a.schedule.search.SectorSize }
func (a *Actor) Capacity() int64           { return 1 << 40 }
func (a *Actor) Pending(_, _ int64) bool   { return false }

func (a *Actor) Machine() uint64   { return uint64(a.number + 1) }
func (a *Actor) Boot() uint32      { return 1 }
func (a *Actor) Namespace() uint64 { return 0 }

func (a *Actor) Reserve(string) (release func(), err error) { return func() {}, nil }

func (a *Actor) Random() uint64 {
	a.random = mix(a.random, 1)
	return a.random
}

// Wait takes a second at least, so that a host's patience ends after one sleep.
func (a *Actor) Wait(timeout time.Duration, wake ...<-chan struct{}) {
	if slices.ContainsFunc(wake, env.Closed) {
		return
	}
	if timeout == env.Forever {
		panic("sim: an actor waits for a task that never runs")
	}
	if a.now, a.slept = a.now+max(timeout, time.Second), true; a.OnSleep != nil {
		a.OnSleep()
	}
}

// Restart says that all the host has read no longer matters: its state is as
// any time that it gets to this stage. Stages rise.
func (a *Actor) Restart(stage int) {
	a.now = time.Hour + time.Duration(stage)*time.Minute
	a.history = mix(uint64(stage), uint64(a.number+1)<<32)
	a.random, a.slept = a.history, true
}

// Pause lets other hosts run, as between two sectors.
func (a *Actor) Pause() {
	if !a.yield(struct{}{}) {
		panic(worldEnded{})
	}
	a.history, a.slept = mix(a.history, 1), false
}

// take returns the sector at off, once it is this host's turn to touch it.
func (a *Actor) take(write bool, off int64) []byte {
	s := a.schedule
	sector, changed := s.sectors[off]
	racy := s.racing && s.search.Racy(a.number, write, off)
	if racy {
		a.Pause()
		s.trace = append(s.trace, step{a.number, write, off})
		sector, changed = s.sectors[off]
	}
	if !changed {
		sector = s.search.Image[off]
	}
	if racy && !write {
		a.history = mix(a.history, sumOf(sector))
	}
	return sector
}

func (a *Actor) Read(p []byte, off int64, _ time.Duration) error {
	size := a.SectorSize()
	for i := range len(p) / size {
		if a.schedule.search.Descending {
			i = len(p)/size - 1 - i
		}
		part := p[i*size:][:size]
		clear(part[copy(part, a.take(false, off+int64(i*size))):])
	}
	return nil
}

func (a *Actor) Write(p []byte, off int64, _ time.Duration) error {
	s := a.schedule
	for sector := range slices.Chunk(slices.Clone(p), a.SectorSize()) {
		old := a.take(true, off)
		s.disk ^= mix(sumOf(old), uint64(off)) ^ mix(sumOf(sector), uint64(off))
		s.sectors[off], off = sector, off+int64(len(sector))
	}
	return nil
}

// maxSteps is far above what a few tries take.
const maxSteps = 1000

// branch is a schedule that has yet to be tried.
type branch struct {
	hosts       []byte // who takes each step
	preemptions int    // used by those steps
}

// Run returns the first failure, with the steps that led to it.
func (s *Search) Run() (Found, error) {
	var found Found
	seen := map[uint64]int8{} // with how few preemptions each state was reached
	for todo := []branch{{}}; len(todo) > 0; found.Schedules++ {
		runtime.Gosched() // see World.step
		last := len(todo) - 1
		more, err := s.follow(todo[last], seen)
		if todo, found.States = append(todo[:last], more...), len(seen); err != nil {
			return found, err
		}
	}
	return found, nil
}

// follow replays a branch and goes on from there, and returns the ways not taken.
func (s *Search) follow(b branch, seen map[uint64]int8) (others []branch, err error) {
	schedule := &Schedule{search: s, sectors: Image{}}
	for i, work := range s.Begin(schedule) {
		a := schedule.actors[i]
		var stop func()
		a.resume, stop = coroutine(&a.yield, func() { work(); a.done = true })
		defer stop()
	}
	schedule.racing = true
	for _, a := range schedule.actors {
		a.resume()
	}
	var current *Actor
	for _, host := range b.hosts {
		current = schedule.actors[host]
		current.resume()
	}
	for schedule.failure == nil {
		if s.Preemptions < 0 || current != nil && (current.done || current.slept) {
			current = nil // any host may go on, for nothing
		}
		state := schedule.state(current)
		if used, ok := seen[state]; ok && int(used) <= b.preemptions {
			return others, nil
		}
		seen[state] = int8(b.preemptions)
		next, cost := current, 0
		if current != nil {
			cost = 1
		}
		for _, a := range schedule.actors {
			switch {
			case a.done || a == current:
			case next == nil:
				next = a
			case cost == 0 || b.preemptions < s.Preemptions:
				others = append(others, branch{append(slices.Clip(b.hosts), byte(a.number)), b.preemptions + cost})
			}
		}
		if current = next; next == nil {
			return others, nil
		}
		b.hosts = append(b.hosts, byte(next.number))
		if next.resume(); len(b.hosts) > maxSteps {
			schedule.Fail(errors.New("the hosts go round in circles"))
		}
	}
	return nil, fmt.Errorf("%w, after these steps (host from 0, write, offset): %v", schedule.failure, schedule.trace)
}

func (s *Schedule) state(current *Actor) uint64 {
	sum := mix(s.disk, s.Memory)
	for _, a := range s.actors {
		if sum = mix(sum, a.history); a == current {
			sum = mix(sum, 1)
		}
	}
	return sum
}
