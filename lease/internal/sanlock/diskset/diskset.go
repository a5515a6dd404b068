// Package diskset sees to it that the disks given for a resource are one whole set.
//
// Majorities meet only if every host counts the same disks, each once, and no disk
// has a history of its own. So each disk has a mark, and takes part in a ballot
// only while its mark fits those of the others.
//
// Disks that were formatted without marks get them in two rounds: a mark on each,
// and once all have one, the same mark saying so. Whichever of those writes lands
// last, from whichever host, leaves a good mark. So they need no lease, and may be late.
//
// The price is a sector's read with each read of a leader. And sets of one name
// that were marked in this way can be told apart only by their histories.
package diskset

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Disk is where one copy of a resource is.
type Disk struct {
	Device blockio.Device
	Offset int64
	Label  string // for messages
}

// Refusal says that the disks given were read, and are not a whole resource. It is
// errs.ErrDamaged.
type Refusal struct{ reason string }

func (r *Refusal) Error() string { return fmt.Sprintf("%v: %s", errs.ErrDamaged, r.reason) }
func (r *Refusal) Unwrap() error { return errs.ErrDamaged }

// Refused reports whether err is a *Refusal.
func Refused(err error) bool {
	_, is := errors.AsType[*Refusal](err)
	return is
}

// Set is one process's knowledge of a resource's several disks.
type Set struct {
	// Report, if set before any use, is told why a disk that a ballot wanted is
	// refused. The others may hide that for long.
	Report func(error)

	env             env.Env
	lockspace, name string
	disks           []Disk
	timeout         time.Duration
	guarded         []quorum.Disk
	reviews         env.Line

	mu        sync.Mutex
	marking   bool
	known     knowledge
	strangers map[int]bool // the disks that were seen to be no members, and have not worked since
}

// knowledge is what earlier reviews have found.
type knowledge struct {
	id       [16]byte
	hasID    bool
	complete bool
	marks    []ondisk.Member // of each disk, when it was last admitted
	admitted []bool          // and it has not failed since
}

func (k knowledge) clone() knowledge {
	k.marks, k.admitted = slices.Clone(k.marks), slices.Clone(k.admitted)
	return k
}

// admits reports whether disk i was admitted with that very mark.
func (k knowledge) admits(i int, mark ondisk.Member) bool { return k.admitted[i] && k.marks[i] == mark }

// New returns a set of two disks or more. It writes nothing until Adopt.
func New(e env.Env, lockspace, name string, disks []Disk, timeout time.Duration) *Set {
	s := &Set{env: e, lockspace: lockspace, name: name, disks: disks, timeout: timeout, strangers: map[int]bool{}}
	s.known = knowledge{marks: make([]ondisk.Member, len(disks)), admitted: make([]bool, len(disks))}
	for i, d := range disks {
		s.guarded = append(s.guarded, quorum.Disk{Device: &guard{d.Device, s, i}, Offset: d.Offset})
	}
	return s
}

// Disks returns the disks for ballots. Reads and writes fail on one unless it is seen
// to be a member. A write must follow a read that worked.
func (s *Set) Disks() []quorum.Disk { return slices.Clone(s.guarded) }

// Check reads the disks anew. It returns a *Refusal, or another error if they have
// no marks and those that can be read leave it open whether they are one set.
func (s *Set) Check() error {
	s.mu.Lock()
	clear(s.known.admitted)
	s.mu.Unlock()
	defer s.awaitTurn()()
	return s.review(noDisk).problem()
}

// Adopt is Check for a host that will take the lease. From now on a disk without
// a mark gets one before it counts.
func (s *Set) Adopt() error {
	s.mu.Lock()
	s.marking = true
	s.mu.Unlock()
	return s.Check()
}

// admit returns why disk i, which was just read, does not count.
func (s *Set) admit(i int, mark ondisk.Member) error {
	if s.knowledge().admits(i, mark) {
		return nil
	}
	defer s.awaitTurn()()
	if s.knowledge().admits(i, mark) {
		return nil
	}
	return s.review(i).out[i]
}

// awaitTurn keeps an older review from having the last word.
func (s *Set) awaitTurn() (leave func()) {
	place := s.reviews.Join()
	s.env.Wait(env.Forever, place)
	return func() { s.reviews.Leave(place) }
}

// review decides which disks count, and marks them if that is due. It waits for
// the needed disk, if any, however slow that is.
func (s *Set) review(needed int) verdict {
	s.mu.Lock()
	marking := s.marking
	s.mu.Unlock()
	v := s.survey(needed)
	for round := 0; marking && round < markRounds && s.mark(v, needed); round++ {
		v = s.survey(needed)
	}
	for i, c := range v.copies {
		if marking && v.out[i] == nil && !c.marked() {
			v.out[i] = fmt.Errorf("%s has not been marked as one of the resource's disks", s.disks[i].Label)
		}
	}
	s.learn(v)
	return v
}

func (s *Set) knowledge() knowledge {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known.clone()
}

func (s *Set) learn(v verdict) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := &s.known
	for i, c := range v.copies {
		if k.admitted[i] = v.out[i] == nil; k.admitted[i] {
			k.marks[i], k.complete = c.mark, k.complete || c.mark.Complete
			k.id, k.hasID = c.mark.Set, true
		}
	}
}

func (s *Set) suspend(i int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known.admitted[i] = false
}

// tallyStranger takes the outcome of a read, and reports whether most disks are
// strangers now, that one among them.
func (s *Set) tallyStranger(i int, outcome error) bool {
	stranger := Refused(outcome) || errors.Is(outcome, errReplaced)
	s.mu.Lock()
	news := stranger && !s.strangers[i]
	if stranger {
		s.strangers[i] = true
	} else if outcome == nil {
		delete(s.strangers, i)
	}
	most := s.isMajority(len(s.strangers))
	s.mu.Unlock()
	if news && s.Report != nil {
		s.Report(outcome)
	}
	return stranger && most
}

func (s *Set) isMajority(disks int) bool { return quorum.IsMajority(disks, len(s.disks)) }

// guard is the device of one disk of a set. Any failure suspends the disk: what
// comes back may be another.
type guard struct {
	blockio.Device
	set   *Set
	index int
}

func (g *guard) Read(p []byte, off int64, timeout time.Duration) error {
	err := g.Device.Read(p, off, timeout)
	switch {
	case errors.Is(err, blockio.ErrPastEnd): // the reader guessed the area's size
		return err
	case err != nil:
	case off == g.set.disks[g.index].Offset:
		err = g.verify(ondisk.DecodeLeader(p))
	default:
		err = g.set.admit(g.index, g.set.knowledge().marks[g.index])
	}
	if err != nil {
		g.set.suspend(g.index)
	}
	if g.set.tallyStranger(g.index, err) {
		return superseded{err}
	}
	return err
}

// superseded is a stranger's error once most of the disks are strangers. Other hosts
// can take the resource there, so a holder must see what it would on a single disk.
type superseded struct{ error }

func (s superseded) Unwrap() []error { return []error{s.error, &ondisk.Flaw{Replaced: true}} }

// verify follows each read of the leader, since formatting a disk gives no failure.
func (g *guard) verify(l ondisk.Leader) error {
	s, d := g.set, g.set.disks[g.index]
	geometry, flaw := s.checkLeader(d, l)
	if flaw != nil {
		s.suspend(g.index)
		return nil // the reader refuses such a leader itself, and shows it
	}
	mark, err := s.markOf(d, geometry)
	if err != nil {
		return err
	}
	return s.admit(g.index, mark)
}

// Write reads nothing first: its caller has checked that it may write now.
func (g *guard) Write(p []byte, off int64, timeout time.Duration) error {
	if !g.set.knowledge().admitted[g.index] {
		return fmt.Errorf("%s must be read again before it is written", g.set.disks[g.index].Label)
	}
	err := g.Device.Write(p, off, timeout)
	if err != nil {
		g.set.suspend(g.index)
	}
	return err
}
