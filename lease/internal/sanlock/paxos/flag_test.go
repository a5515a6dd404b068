package paxos

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/queue"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// wantOneHolder has our host take the lease without disk 0, and its rival try with that.
func (s *story) wantOneHolder() {
	s.Helper()
	s.on("12")
	holder := s.claim(successor)
	s.want("an Acquire", holder.Acquire(background), nil)
	s.on("01")
	if err := s.claim(rival).Acquire(background); !errors.As(err, new(*queue.Conflict)) {
		s.Errorf("beside the holder, a rival gets %v", err)
	}
	s.want("a look at the hold", holder.Verify(true), nil)
}

func TestADeadGenerationsFlagOnOneDiskFreesNoLaterHold(t *testing.T) {
	for name, between := range map[string]func(*Claim) error{
		"by itself":      func(*Claim) error { return syscall.EIO },
		"after a Remake": func(c *Claim) error { return c.Remake(7) },
		"after a try":    func(c *Claim) error { return errors.Join(c.Acquire(background), c.Release()) },
	} {
		t.Run(name, func(t *testing.T) {
			for _, generation := range []uint64{0, 1, 2, 5} { // sanlock tells none, and they start over if the lockspace is formatted again
				tell(t, func(s *story) {
					ondisk.Block{Lver: 1, Mbal: 8001, Released: true, Tag: ondisk.Tag{Generation: generation}}.Encode(s.sector(0, 1))
					s.writes = "0"
					s.want(name, between(s.claim(successor)), syscall.EIO)
					s.wantOneHolder()
				})
			}
		})
	}
}

func TestAFlagFromAFailedBallotFreesNoLaterHold(t *testing.T) {
	tell(t, func(s *story) {
		s.want("the first hold", s.claim(earlier).Acquire(background), nil)
		c := s.claim(successor)
		s.writes = "0"
		s.want("a ballot", c.Acquire(background), syscall.EIO)
		s.want("its release", c.Release(), syscall.EIO)
		s.on("12")
		s.want("its release again", c.Release(), nil)
		s.wantOneHolder()
	})
}

// failPhase2 has a claim's phase 2 reach only some disks, and releases that on disks 1 and 2.
func (s *story) failPhase2(reaches string) {
	s.on("12")
	c := s.claim(successor)
	s.beforeIO = func() {
		if c.stage == proposed {
			s.writes = reaches
		}
	}
	s.want("the try", c.Acquire(background), syscall.EIO)
	s.beforeIO, s.reads, s.writes = nil, "12", "12"
	s.want("its release", c.Release(), nil)
}

func TestAProposalThatWasGivenUpIsNeitherUsedNorInTheWay(t *testing.T) {
	for _, generation := range []uint64{0, 1, 2, 5} {
		for _, reaches := range []string{"", "0", "1"} {
			tell(t, func(s *story) {
				ondisk.Block{Lver: 1, Mbal: 8001, Tag: ondisk.Tag{Generation: generation}}.Encode(s.sector(0, 1))
				s.failPhase2(reaches)
				for _, who := range []ondisk.Owner{rival, successor, rival} {
					s.on("01")
					c := s.claim(who)
					if err := c.Acquire(background); err != nil || c.Lver() == 1 {
						s.Errorf("with generation %d on disk 0 and phase 2 on %q, %v gets lver %d: %v", generation, reaches, who, c.Lver(), err)
					}
					s.want("a release", c.Release(), nil)
				}
			})
		}
	}
}

// commitFor has host 3 write a leader for our host's proposal.
func (s *story) commitFor(v ondisk.Value) {
	for _, d := range s.disks {
		l := ondisk.DecodeLeader(d.Sector(0))
		l.Lver, l.Owner, l.Timestamp, l.Writer = 1, v.Owner, v.Timestamp, third
		l.Encode(d.Sector(0))
	}
}

func TestAFlagThatProvesNothingKeepsOthersOutButNotItsOwnHost(t *testing.T) {
	tell(t, func(s *story) {
		ours := ondisk.Tag{Generation: successor.Generation}
		s.commitFor(ondisk.Value{Owner: successor, Timestamp: 9})
		ondisk.Block{Lver: 1, Mbal: 4001, Tag: ours}.Encode(s.sector(1, 1))
		ondisk.Block{Lver: 1, Mbal: 8001, Bal: 2001, Value: ondisk.Value{Owner: rival}, Released: true, Tag: ours}.Encode(s.sector(2, 1))
		s.on("12") // its phase 2 may be under way, and have reached disk 0
		if err := s.claim(rival).Acquire(background); !errors.As(err, new(*queue.Conflict)) {
			s.Errorf("a rival gets %v", err)
		}
		s.want("its own host's next claim", s.claim(successor).Acquire(background), nil)
	})
}

func TestWhichFlagsGiveUpAValue(t *testing.T) {
	chosen, other, ours := ondisk.Value{Owner: successor, Timestamp: 9}, ondisk.Value{Owner: rival, Timestamp: 9}, ondisk.Tag{Generation: 2}
	phase1 := ondisk.Block{Mbal: 4001, Tag: ours}
	for name, tc := range map[string]struct {
		a, b ondisk.Block
		want bool
	}{
		"one beside the value":           {ondisk.Block{Mbal: 6001, Tag: ours}, ondisk.Block{Mbal: 6001, Bal: 4001, Value: chosen, Released: true, Tag: ours}, true},
		"or beside a later one":          {phase1, ondisk.Block{Mbal: 6001, Bal: 6001, Value: other, Released: true, Tag: ours}, true},
		"not beside an earlier":          {phase1, ondisk.Block{Mbal: 8001, Bal: 2001, Value: ondisk.Value{Owner: successor, Timestamp: 8}, Released: true, Tag: ours}, false},
		"nor beside none":                {phase1, ondisk.Block{Mbal: 8001, Released: true, Tag: ours}, false},
		"nor sanlock's beside our block": {phase1, ondisk.Block{Mbal: 8001, Released: true}, false},
		"but sanlock's beside its own":   {ondisk.Block{Mbal: 4001, Bal: 4001, Value: chosen}, ondisk.Block{Mbal: 6001, Released: true}, true},
	} {
		v, err := merge([]view{{Blocks: ondisk.Blocks{{Host: 1, Block: tc.a}}}, {Blocks: ondisk.Blocks{{Host: 1, Block: tc.b}}}}, []int{0, 1})
		if got := v.givesUp(chosen); err != nil || got != tc.want {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestAHigherBallotOnOneDiskHidesNoAcceptedValue(t *testing.T) {
	failed := ondisk.Block{Lver: 1, Mbal: 8001, Released: true, Tag: ondisk.Tag{Generation: 1}}
	won := ondisk.Block{Lver: 1, Mbal: 2001, Bal: 2001, Value: ondisk.Value{Owner: successor}, Tag: ondisk.Tag{Generation: 2}}
	want := won
	want.Mbal = failed.Mbal
	if a, b := later(failed, won), later(won, failed); a != want || b != want {
		t.Errorf("got %+v and %+v", a, b)
	}
}

// leaveFlag has our host propose itself and flag that, both on disk 0 only. Then the lockspace
// is formatted again, and the host gets the same generation.
func (s *story) leaveFlag() {
	old := s.claim(successor)
	s.want("the old try", s.try(old, "012", func(func()) { s.writes = "0" }), syscall.EIO)
	s.writes = "0"
	s.want("its release", old.Release(), syscall.EIO)
}

func TestAValueThatRepeatsOneGivenUpIsHeld(t *testing.T) {
	tell(t, func(s *story) {
		s.leaveFlag()
		s.wantOneHolder() // in the same second of uptime
	})
}

func TestAValueOfOursThatWeHaveNotProposedIsNotUsed(t *testing.T) {
	tell(t, func(s *story) {
		s.leaveFlag()
		s.host.Sleep(time.Minute)
		holder := s.claim(successor)
		s.want("the hold", s.try(holder, "12", func(func()) {
			c := s.claim(rival) // which has the old value chosen
			s.want("a rival that gives up", s.try(c, "01", func(cancel func()) { cancel() }), context.Canceled)
			s.want("its release", c.Release(), nil)
		}), nil)
		if holder.Lver() != 2 {
			s.Errorf("it holds lver %d", holder.Lver())
		}
	})
}

func TestAFlagBesideAnotherValueFreesTheLease(t *testing.T) {
	tell(t, func(s *story) {
		ours, other := ondisk.Tag{Generation: successor.Generation}, ondisk.Value{Owner: rival, Timestamp: 9}
		s.commitFor(ondisk.Value{Owner: successor, Timestamp: 9})
		ondisk.Block{Lver: 1, Mbal: 10001, Bal: 6001, Value: other, Tag: ours}.Encode(s.sector(0, 1)) // a phase 1 that failed
		ondisk.Block{Lver: 1, Mbal: 6001, Bal: 6001, Value: other, Released: true, Tag: ours}.Encode(s.sector(1, 1))
		s.want("a rival's try", s.try(s.claim(rival), "01", nil), nil)
	})
}
