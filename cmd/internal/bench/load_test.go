package bench

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

const contendedHold = 200 * time.Microsecond

// contenders are so many hosts that want one resource.
func contenders(b *testing.B, count int, storage string) *team {
	t, hosts := &team{}, mountAll(b, count, storage)
	create(b, hosts[0], "r")
	for _, h := range hosts {
		t.drivers = append(t.drivers, startDriver(b, nil, "open", h.Path("r")))
	}
	wantWrites(b, hosts, t.drivers...)
	return t
}

// contention has sanlock at T = 1: it answers slowly until it has seen its peers
// renew, and would take 40 s to see that at the default.
func contention(b *testing.B, r *report) {
	const hosts = 8
	var sanlock team
	storage := writtenFile(b, 1)
	resource := formatForSanlock(b, storage, 1)[0]
	var daemons []*rig.Sanlock
	var joins []*rig.Job
	for i := range hosts {
		daemons = append(daemons, rig.StartSanlock(b, fmt.Sprint("host", i)))
		joins = append(joins, daemons[i].Client("add_lockspace", "-s", fmt.Sprintf("ls:%d:%s:0", 1+i, storage), "-o", "1"))
	}
	ours, old := contenders(b, hosts, nativeFiles(b, 1, 1)[0]), contenders(b, hosts, oldFile(b, 1))
	for i, daemon := range daemons {
		joins[i].Want(0)
		rig.Eventually(b, "sanlock sees all its peers live", func() bool {
			return strings.Count(daemon.Client("gets", "-h", "1").Wait().Stdout, "LIVE") == hosts
		})
		sanlock.drivers = append(sanlock.drivers, startDriver(b, daemon.Env, "sanlock", resource))
	}

	// sanlock's turns are longer, so that its waits of seconds fit in them.
	for range 2 {
		ours.run(2*time.Second, contendedHold)
		old.run(2*time.Second, contendedHold)
		sanlock.run(8*time.Second, contendedHold)
	}
	r.times("leasefs wait", ours.waits)
	r.times("sanlock wait", sanlock.waits)
	r.throughput("grants a second", ours, old, &sanlock, 20)
	r.atLeast("native / sanlock's format", ours.perSecond()/old.perSecond(), 2)
	r.atLeast("p99 wait, sanlock / leasefs", sanlock.waits.p99().Seconds()/ours.waits.p99().Seconds(), 200)
	r.atLeast("leasefs: least served host, % of the most", ours.evenness(), 95)
	r.figure("sanlock: least served host, % of the most", sanlock.evenness())
}

func manyHosts(b *testing.B, r *report) {
	few, many := contenders(b, 8, nativeFiles(b, 1, 1)[0]), contenders(b, 32, nativeFiles(b, 1, 1)[0])
	for range 3 {
		few.run(time.Second, contendedHold)
		many.run(2*time.Second, contendedHold)
	}
	r.figure("grants a second, 8 hosts", few.perSecond())
	r.figure("grants a second, 32 hosts", many.perSecond())
	r.atLeast("32 hosts / 8", many.perSecond()/few.perSecond(), 0.5)
}

func parallel(b *testing.B, r *report) {
	const count = 64
	var ours, old, sanlock, floor team
	daemon, resources := joinSanlock(b, writtenFile(b, count), count)
	for t, storage := range map[*team]string{&ours: nativeFiles(b, 1, count)[0], &old: oldFile(b, count)} {
		hosts := mountAll(b, 1, storage)
		for i := range count {
			t.drivers = append(t.drivers, startDriver(b, nil, "open", create(b, hosts[0], fmt.Sprint("r", i))))
		}
		wantWrites(b, hosts, t.drivers...)
	}
	for i, resource := range resources {
		sanlock.drivers = append(sanlock.drivers, startDriver(b, daemon.Env, "sanlock", resource))
		wantBallots(b, resource, sanlock.drivers[i])
	}
	storage := writtenFile(b, 1)
	for range count {
		floor.drivers = append(floor.drivers, bare(b, storage).driver)
	}
	for range 3 {
		for _, t := range []*team{&ours, &old, &sanlock, &floor} {
			t.run(time.Second, 0)
		}
	}
	r.times("leasefs cycle", ours.cycles)
	r.times("sanlock cycle", sanlock.cycles)
	r.throughput("cycles a second", &ours, &old, &sanlock, 20)
	r.figure("the native I/O, bare, a second", floor.perSecond())
}

func (r *report) throughput(unit string, ours, old, sanlock *team, factor float64) {
	r.chart = chart{unit + ", more is better", []bar{{"leasefs", ours.perSecond()}, {"leasefs, sanlock's format", old.perSecond()}, {"sanlock", sanlock.perSecond()}}}
	for _, bar := range r.chart.bars {
		r.figure(bar.name+", a second", bar.value)
	}
	r.atLeast("leasefs / sanlock", ours.perSecond()/sanlock.perSecond(), factor)
}

// takeover times from the moment that a holder is cut off, or for etcd killed, until a waiter has the lock.
func takeover(b *testing.B, r *report) {
	const rounds, hold = 5, "echo held; exec sleep 600"
	await := func(waiter *rig.Job, cut func()) time.Duration {
		time.Sleep(time.Second) // for it to be waiting
		began := time.Now()
		cut()
		waiter.AwaitOutput("held")
		return time.Since(began)
	}
	var ours, etcd samples
	for range rounds {
		storage := rig.NativeDisks(b, 1, "--ttl", "2")[0]
		path := rig.NewFaultyPath(b, storage)
		rig.Mount(b, path.Path, "--ttl", "2").Hold("r")
		waiter := rig.Start(b, `exec 9>"$1"; echo held`, rig.Mount(b, storage, "--ttl", "2").Path("r"))
		ours = append(ours, await(waiter, func() { path.Set(b, rig.Hang) }))
	}
	r.times("leasefs, --ttl 2s", ours)
	r.atMost("leasefs, the slowest in seconds", ours.p99().Seconds(), 3)
	address := startEtcd(b)
	if address == "" {
		r.unmeasured("etcd", "there is no etcd")
		return
	}
	for i := range rounds {
		lock := func() *rig.Job {
			// It raises 1 s to its least, which is 2 s by default.
			return rig.Start(b, `ETCDCTL_API=3 exec etcdctl --endpoints "$1" lock --ttl 1 "$2" -- sh -c "$3"`, address, fmt.Sprint("r", i), hold)
		}
		holder := lock().AwaitOutput("held")
		etcd = append(etcd, await(lock(), func() { holder.SignalGroup(syscall.SIGKILL) }))
	}
	r.times("etcd, its shortest TTL", etcd)
}
