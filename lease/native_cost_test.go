package lease

import (
	"fmt"
	"slices"
	"testing"

	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// diskCost is the I/O on one disk.
type diskCost struct{ reads, writes, bytes int }

// costOf is for a host with a long ttl, and begins just after a renewal so that it counts none.
func (s *nativeStory) costOf(t *membership, operation func()) []diskCost {
	s.must(t.format.(*native.Host).Renew())
	s.settle()
	costs := make([]diskCost, s.diskCount)
	counting := s.on(t.daemon, allCalls, func(l *link, io sim.IO) sim.Fate {
		if costs[l.disk].bytes += len(io.Bytes); io.Write {
			costs[l.disk].writes++
		} else {
			costs[l.disk].reads++
		}
		return sim.Fate{}
	})
	operation()
	s.settle()
	counting.lift()
	return costs
}

func TestNativeUncontendedCycleIsTwoWritesOnEachDisk(t *testing.T) {
	for _, disks := range []int{1, 3, 5} {
		tell(t, nativeShape{diskCount: disks}, func(s *nativeStory) {
			a, b := s.mounted(longTTL).join(nil), s.mounted(longTTL).join(nil)
			r := s.create(a, "a")
			j := s.take(a, r)
			s.must(j.lease.SetValue([]byte("a value")))
			s.release(j)
			for _, shared := range []bool{false, true} {
				for _, host := range []*membership{a, b, b} {
					costs := s.costOf(host, func() {
						j, err := s.acquire(host, r, AcquireOptions{Shared: shared})
						s.must(err)
						s.release(j)
					})
					s.want(!slices.ContainsFunc(costs, func(c diskCost) bool { return c.writes != 2 || c.reads > 3 && (host == a || shared) }), fmt.Sprintf("shared %v: it costs %+v", shared, costs))
				}
			}
		})
	}
}

func TestNativeNamesCostTheSameHoweverManyThereAre(t *testing.T) {
	const few, many = 1000, 100_000
	type costs struct{ lookUp, miss, create, list diskCost }
	measure := func(names int) (c costs) {
		shape := nativeShape{diskCount: 1, preloaded: names}
		shape.Resources = names + 1
		tellWithSeed(t, 0, shape, func(s *nativeStory) {
			// Each has a new host, which remembers no bucket.
			cost := func(operation func(*membership)) diskCost {
				host := s.mounted(longTTL).join(nil)
				return s.costOf(host, func() { operation(host) })[0]
			}
			c.lookUp = cost(func(t *membership) { _, err := t.daemon.ls.Lookup("r7"); s.must(err) })
			c.miss = cost(func(t *membership) { _, err := t.daemon.ls.Lookup("new"); s.wantErr(err, ErrNotFound) })
			c.create = cost(func(t *membership) { s.create(t, "new") })
			c.list = cost(func(t *membership) {
				all, err := t.daemon.ls.Resources()
				s.want(err == nil && len(all) == names+1, fmt.Sprintf("listed %d, %v", len(all), err))
			})
		})
		return c
	}
	// Buckets differ in how full they are, by chance and whatever their number.
	const fullerBucket = 2048
	within := func(got, base diskCost, times, slack int) bool {
		return got.reads <= times*base.reads && got.writes <= base.writes && got.bytes <= times*base.bytes+slack
	}
	small, large := measure(few), measure(many)
	if !within(large.lookUp, small.lookUp, 1, fullerBucket) || !within(large.miss, small.miss, 1, fullerBucket) ||
		!within(large.create, small.create, 1, fullerBucket) || !within(large.list, small.list, many/few, large.list.bytes/50) {
		t.Errorf("with %d names: %+v\nwith %d: %+v", few, small, many, large)
	}
	t.Logf("with %d names: %+v\nwith %d: %+v", few, small, many, large)
}
