package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// contention has both systems at T = 1: sanlock answers slowly until it has
// seen its peers renew, and would take 40 s to see that at the default.
func contention(b *testing.B, r *report) {
	const hosts, hold = 8, 200 * time.Microsecond
	var ours, theirs team
	storage := writtenFile(b, 1)
	resource := formatForSanlock(b, storage, 1, theirHosts)[0]
	var daemons []*rig.Sanlock
	var joins []*rig.Job
	for i := range hosts {
		daemons = append(daemons, rig.StartSanlock(b, fmt.Sprint("host", i)))
		joins = append(joins, daemons[i].Client("add_lockspace", "-s", fmt.Sprintf("ls:%d:%s:0", 1+i, storage), "-o", "1"))
	}
	storage = writtenFile(b, 1)
	rig.Init(b, storage)
	mounts := rig.Mounts(b, slices.Repeat([]string{storage}, hosts)...)
	path := create(b, mounts[0], "r")
	for i, daemon := range daemons {
		joins[i].Want(0)
		rig.Eventually(b, "sanlock sees all its peers live", func() bool {
			return strings.Count(daemon.Client("gets", "-h", "1").Wait().Stdout, "LIVE") == hosts
		})
		theirs.drivers = append(theirs.drivers, startDriver(b, daemon.Env, "sanlock", resource))
		ours.drivers = append(ours.drivers, startDriver(b, nil, "open", mounts[i].Path("r")))
	}

	// sanlock's turns are longer, so that its waits of seconds fit in them.
	for range 2 {
		ours.run(2*time.Second, hold)
		theirs.run(8*time.Second, hold)
	}
	wantBallots(b, ourLeader(b, path), ours.drivers...)
	r.times("leasefs wait", ours.waits)
	r.times("sanlock wait", theirs.waits)
	r.throughput("grants a second", &ours, &theirs, 20)
	r.atLeast("p99 wait, sanlock / leasefs", theirs.waits.p99().Seconds()/ours.waits.p99().Seconds(), 30)
	r.atLeast("leasefs: least served host, % of the most", ours.evenness(), 80)
	r.figure("sanlock: least served host, % of the most", theirs.evenness())
}

func parallel(b *testing.B, r *report) {
	const count = 64
	var ours, theirs team
	mount := startMount(b, writtenFile(b, count), ourHosts)
	sanlock, resources := joinSanlock(b, writtenFile(b, count), count, theirHosts)
	var paths []string
	for i, resource := range resources {
		paths = append(paths, create(b, mount, fmt.Sprint("r", i)))
		ours.drivers = append(ours.drivers, startDriver(b, nil, "open", paths[i]))
		theirs.drivers = append(theirs.drivers, startDriver(b, sanlock.Env, "sanlock", resource))
	}
	for range 3 {
		ours.run(time.Second, 0)
		theirs.run(time.Second, 0)
	}
	for i := range count {
		wantBallots(b, ourLeader(b, paths[i]), ours.drivers[i])
		wantBallots(b, theirLeader(b, resources[i]), theirs.drivers[i])
	}
	r.times("leasefs cycle", ours.cycles)
	r.times("sanlock cycle", theirs.cycles)
	r.throughput("cycles a second", &ours, &theirs, 10)
}

func (r *report) throughput(unit string, ours, theirs *team, factor float64) {
	r.figure("leasefs "+unit, ours.perSecond())
	r.figure("sanlock "+unit, theirs.perSecond())
	r.atLeast(unit+", leasefs / sanlock", ours.perSecond()/theirs.perSecond(), factor)
	r.chart = chart{unit + ", more is better", []bar{{"leasefs", ours.perSecond()}, {"sanlock", theirs.perSecond()}}}
}
