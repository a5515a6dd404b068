package lease

import (
	"fmt"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// cost is the I/O of an operation, renewal apart.
type cost struct{ calls, wholeIndex int }

func (n *node) cost(operation func()) (c cost) {
	n.device.Fate = func(io sim.IO) sim.Fate {
		if io.Offset >= align {
			c.calls++
		}
		if io.Offset == align && len(io.Bytes) > sector {
			c.wholeIndex++
		}
		return sim.Fate{}
	}
	operation()
	n.device.Fate = nil
	return c
}

// list puts entries straight into the index, as "sanlock direct update" does.
func (c *cluster) list(from, to int) {
	for i := from; i < to; i++ {
		at := int64(sector + i*ondisk.EntrySize)
		ondisk.Entry{Offset: uint64(3+i) * align, Name: fmt.Sprint("r", i)}.Encode(c.disk.Sector(align + at - at%sector)[at%sector:])
	}
}

func TestNamesCostTheSameHoweverManyThereAre(t *testing.T) {
	var costs [2][3]cost
	var allocations [2]float64
	for i, count := range []int{400, 4000} {
		simulate(t, 1, layout{areas: 4100}, func(c *cluster) {
			n := c.join(1)[0]
			n.create("first")
			c.list(1, count)
			miss := func() {
				_, err := n.ls.Lookup("new")
				c.wantErr(err, ErrNotFound)
			}
			costs[i] = [3]cost{
				n.cost(func() {
					if all, err := n.ls.Resources(); len(all) != count {
						t.Errorf("listed %d, %v", len(all), err)
					}
				}),
				n.cost(func() { _, err := n.ls.Lookup("r399"); c.must(err) }),
			}
			allocations[i] = testing.AllocsPerRun(5, miss)
			costs[i][2] = n.cost(func() { miss(); n.create("new") })
		})
	}
	list, hit, create := costs[0][0], costs[0][1], costs[0][2]
	if costs[0] != costs[1] || list.wholeIndex != 1 || hit != (cost{1, 0}) || create.wholeIndex != 1 {
		t.Errorf("listing, finding and creating cost %v with 400, and %v with 4,000", costs[0], costs[1])
	}
	if allocations[1] > allocations[0]+400 {
		t.Errorf("a missing name takes %v allocations with 400, and %v with 4,000", allocations[0], allocations[1])
	}
}

func TestCreateSeesChangesSinceItsLookUp(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		_, err := nodes[0].ls.Lookup("r")
		c.wantErr(err, ErrNotFound)
		began := c.world.Now()
		theirs := nodes[1].create("r")
		if c.world.Now()-began >= sanlock.LookupMemory {
			t.Fatal("the look-up is too old to be used")
		}
		if r, made, err := nodes[0].Create(background, "r"); made || err != nil || r.place().Offset != theirs.place().Offset {
			t.Errorf("got %v, made %v, %v", r.place().Offset, made, err)
		}

		// No lease tells of this change, so only the look-up's age does.
		_, err = nodes[0].ls.Lookup("r1")
		c.wantErr(err, ErrNotFound)
		c.list(1, 2)
		c.Sleep(time.Second)
		if _, made, err := nodes[0].Create(background, "r1"); made || err != nil {
			t.Errorf("made %v, %v", made, err)
		}
	})
}
