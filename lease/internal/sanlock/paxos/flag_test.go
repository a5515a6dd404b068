package paxos

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/queue"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

var (
	background    = context.Background()
	smallGeometry = ondisk.Geometry{SectorSize: 512, Align: ondisk.MiB}
	earlier       = ondisk.Owner{Host: 1, Generation: 1} // which is dead
	successor     = ondisk.Owner{Host: 1, Generation: 2}
	rival         = ondisk.Owner{Host: 2, Generation: 1}
)

// story is a resource on three disks. Each call reaches those whose digits are in reads and writes.
type story struct {
	*testing.T
	host          *sim.Host
	disks         []*sim.Disk
	reads, writes string
	beforeIO      func()
}

func tell(t *testing.T, play func(*story)) {
	t.Helper()
	w := sim.NewWorld(1)
	s := &story{T: t, host: w.NewHost(), disks: threeDisks(w), reads: "012", writes: "012"}
	if err := w.Run(time.Hour, func(*sim.Host) { play(s) }); err != nil {
		t.Fatal(err)
	}
}

func (s *story) claim(me ondisk.Owner) *Claim {
	area := &Area{Lockspace: "ls", Name: "r", Timeout: time.Second, Geometry: smallGeometry}
	for i, d := range s.disks {
		dev := d.Attach(s.host)
		dev.Fate = func(io sim.IO) (fate sim.Fate) {
			if s.beforeIO != nil {
				s.beforeIO()
			}
			if !strings.ContainsRune(map[bool]string{false: s.reads, true: s.writes}[io.Write], '0'+rune(i)) {
				fate.Err = syscall.EIO
			}
			return fate
		}
		area.Disks = append(area.Disks, quorum.Disk{Device: dev})
	}
	return NewClaim(s.host, area, me, func(o ondisk.Owner) (delta.Liveness, error) {
		if o == earlier {
			return delta.Dead, nil
		}
		return delta.Live, nil
	}, ondisk.Tag{})
}

func (s *story) sector(disk int, host uint64) []byte {
	return s.disks[disk].Sector(smallGeometry.Sectors(ondisk.BlockSector(host)))
}

func (s *story) block(disk int, host uint64) ondisk.Block {
	b, _ := ondisk.DecodeBlock(s.sector(disk, host))
	return b
}

func (s *story) want(what string, err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Errorf("%s gives %v, want %v", what, err, want)
	}
}

// wantOneHolder has our host take the lease without disk 0, and its rival try with that.
func (s *story) wantOneHolder() {
	s.Helper()
	s.reads, s.writes = "12", "12"
	holder := s.claim(successor)
	s.want("an Acquire", holder.Acquire(background), nil)
	s.reads, s.writes = "01", "01"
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
		s.reads, s.writes = "12", "12"
		s.want("its release again", c.Release(), nil)
		s.wantOneHolder()
	})
}

// failPhase2 has a claim's phase 2 reach only some disks, and releases that on disks 1 and 2.
func (s *story) failPhase2(reaches string) {
	s.reads, s.writes = "12", "12"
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
					s.reads, s.writes = "01", "01"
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
		l.Lver, l.Owner, l.Timestamp, l.Writer = 1, v.Owner, v.Timestamp, ondisk.Owner{Host: 3, Generation: 1}
		l.Encode(d.Sector(0))
	}
}

func TestAFlagThatProvesNothingKeepsOthersOutButNotItsOwnHost(t *testing.T) {
	tell(t, func(s *story) {
		ours := ondisk.Tag{Generation: successor.Generation}
		s.commitFor(ondisk.Value{Owner: successor, Timestamp: 9})
		ondisk.Block{Lver: 1, Mbal: 4001, Tag: ours}.Encode(s.sector(1, 1))
		ondisk.Block{Lver: 1, Mbal: 8001, Bal: 2001, Value: ondisk.Value{Owner: rival}, Released: true, Tag: ours}.Encode(s.sector(2, 1))
		s.reads, s.writes = "12", "12" // its phase 2 may be under way, and have reached disk 0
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

func TestRemakeShowsOnAnyMajority(t *testing.T) {
	tell(t, func(s *story) {
		for disk := range s.disks {
			ondisk.Block{Tag: ondisk.Tag{Generation: 1}, Queue: ondisk.Queue{Ticket: 5}}.Encode(s.sector(disk, 1))
		}
		for nonce, disks := range []string{"01", "12", "02", "12"} {
			s.reads, s.writes = disks, disks
			s.want("Remake", s.claim(successor).Remake(uint64(nonce)), nil)
			for _, s.reads = range []string{"01", "02", "12"} {
				if status, err := s.claim(rival).area.Inspect(); err != nil || status.Edition.Remade != uint64(nonce) || len(status.Waiters) > 0 {
					s.Errorf("after nonce %d, disks %s show edition %v and the waiters %v: %v", nonce, s.reads, status.Edition, status.Waiters, err)
				}
			}
		}
	})
}

func TestAHolderKeepsACopyOfTheLife(t *testing.T) {
	tell(t, func(s *story) {
		ondisk.Block{Edition: ondisk.Edition{Life: 9, Remade: 4}}.Encode(s.sector(0, 1))
		c := s.claim(rival)
		s.want("a hold", errors.Join(c.Acquire(background), c.Release()), nil)
		if got := s.block(0, rival.Host).Edition; got != (ondisk.Edition{Life: 9}) {
			s.Errorf("its block has %v", got)
		}
	})
}
