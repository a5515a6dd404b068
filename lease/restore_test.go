package lease

import (
	"bytes"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sim"
)

func TestRestoreStopsGrantsUntilOldHoldersAreGone(t *testing.T) {
	for _, cutOff := range []bool{false, true} {
		simulate(t, 1, layout{}, func(c *cluster) {
			nodes := c.join(2)
			a, b := nodes[0], nodes[1]
			r := a.create("r")
			restore := c.disk.Copy()
			a.cycle(r)
			a.cycle(r)
			held := a.take(r)
			c.Sleep(1100 * time.Millisecond)
			if cutOff {
				a.device.Fate = func(sim.IO) sim.Fate { return sim.Fate{Delay: time.Hour} }
				b.wantState(r, Exclusive) // or no running host that can be heard knows the token
			}

			restore()
			c.wantErr(b.tryErr(r), ErrWentBack)
			b.rejoin()
			c.wantErr(b.Health().Recovering, ErrWentBack)
			if !cutOff {
				a.wantKilledWithin(0, "gone back in time")
				c.wantErr(held.Release(), ErrNotJoined)
				a.rejoin()
			}
			newcomer := c.boot(Options{})
			c.must(newcomer.join(3))
			c.wantErr(newcomer.tryErr(r), ErrWentBack)

			if l := newcomer.take(r); l.Token() <= held.Token() || cutOff && a.member.Health().Age <= deadTime {
				t.Errorf("token %d follows %d, whose host renewed %v ago", l.Token(), held.Token(), a.member.Health().Age)
			}
			b.wantTokenAbove("made later", held.Token())
		})
	}
}

// No slot shows this: the copy is newer than every renewal, or it is of another file.
func TestRestoreOfOneAreaIsNoticedByItsHolderAndByThoseWhoSawTheHold(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		a, b := nodes[0], nodes[1]
		r, other := a.create("r"), a.create("other")
		restore := c.copyArea(r)
		held := a.take(r)
		c.wantHeldBy(b.tryErr(r), 1)
		restore()

		c.wantErr(b.tryErr(r), ErrWentBack)
		c.must(b.tryErr(other))
		a.wantKilledWithin(verifyPeriod+10*time.Millisecond, "no record of our hold")
		if l := b.take(r); l.Token() <= held.Token() || len(b.TakeWarnings()) != 1 {
			t.Errorf("token %d follows %d, or there was not one warning", l.Token(), held.Token())
		}
	})
}

func TestFreeResourceThatIsFormattedAgainKeepsItsTokensRising(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		r := n.create("r")
		restore := c.copyArea(r)
		n.cycle(r)
		token := n.cycle(r)
		restore()
		l, err := n.try(r)
		if c.must(err); l.Token() != token+1 || len(n.TakeWarnings()) != 1 {
			t.Errorf("token %d follows %d, or there was not one warning", l.Token(), token)
		}
	})
}

func (c *cluster) copyArea(r Resource) (restore func()) {
	var saved [][]byte
	for i := range int64(7) {
		saved = append(saved, bytes.Clone(c.disk.Sector(r.place().Offset+i*sector)))
	}
	return func() {
		for i, old := range saved {
			copy(c.disk.Sector(r.place().Offset+int64(i)*sector), old)
		}
	}
}
