package bench

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// side is a resource of leasefs's, on two hosts.
type side struct {
	name        string
	hosts       []*rig.Host
	path, other string
}

func newSide(b *testing.B, name string, disks ...string) side {
	hosts := mountAll(b, 2, disks...)
	return side{name, hosts, create(b, hosts[0], "r"), hosts[1].Path("r")}
}

// contender has a driver in that mode. It fails the row unless each cycle has reached the disk.
func (s side) contender(b *testing.B, how string, args ...string) *contender {
	c := &contender{name: s.name + how, driver: startDriver(b, nil, args...)}
	wantWrites(b, s.hosts, c.driver)
	return c
}

func (s side) byOpen(b *testing.B) *contender { return s.contender(b, "", "open", s.path) }

// theirs is a resource of sanlock's.
type theirs struct {
	daemon   *rig.Sanlock
	resource string
}

func newTheirs(b *testing.B, storage string) theirs {
	daemon, resources := joinSanlock(b, storage, 1)
	return theirs{daemon, resources[0]}
}

func (t theirs) contender(b *testing.B, suffix string) *contender {
	c := &contender{name: "sanlock", driver: startDriver(b, t.daemon.Env, "sanlock", t.resource+suffix)}
	wantBallots(b, t.resource, c.driver)
	return c
}

// bare does a cycle's I/O at the native format's sizes, with nothing around it.
func bare(b *testing.B, storage string) *contender {
	return &contender{name: "the native I/O, bare", driver: startDriver(b, nil, "bare", storage, strconv.Itoa(ourSlots*512))}
}

func ratio(a, b *contender) float64 { return a.times.median().Seconds() / b.times.median().Seconds() }

// Each contender gets this many turns, of this many cycles.
const turns, cyclesInTurn = 10, 20

func cycleOnFile(b *testing.B, r *report) { cycleOn(b, r, func(file string) string { return file }) }

func cycleOnLoop(b *testing.B, r *report) {
	cycleOn(b, r, func(file string) string { return rig.Loop(b, file, 512) })
}

func cycleOn(b *testing.B, r *report, attach func(file string) string) {
	native, old := newSide(b, "leasefs", attach(nativeFiles(b, 1, 1)[0])), newSide(b, "leasefs, sanlock's format", attach(oldFile(b, 1)))
	open, flock := native.byOpen(b), native.contender(b, ", flock", "flock", native.path)
	unlock, inTurn := native.contender(b, ", flock and unlock", "unlock", native.path), native.contender(b, ", two hosts in turn", "unlock", native.path, native.other)
	oldOpen, sanlock, floor := old.byOpen(b), newTheirs(b, attach(writtenFile(b, 1))).contender(b, ""), bare(b, attach(writtenFile(b, 1)))
	fuse := &contender{name: "FUSE's open and close, bare", driver: startDriver(b, nil, "fuse", native.hosts[0].Path(".status"))}

	interleave(r, turns, cyclesInTurn, open, flock, unlock, inTurn, oldOpen, sanlock, floor, fuse)
	r.atLeast("sanlock / leasefs open", ratio(sanlock, open), 12)
	r.atLeast("sanlock / leasefs flock", ratio(sanlock, flock), 12)
	r.atLeast("sanlock / two hosts in turn", ratio(sanlock, inTurn), 9)
	r.atMost("leasefs open / bare", ratio(open, floor), 1.5)
	r.atMost("leasefs flock / bare", ratio(flock, floor), 1.5)
	r.figure("sanlock's format / native", ratio(oldOpen, open))
	r.figure("sanlock / bare", ratio(sanlock, floor))
}

// cycleFarAway shows round trips: each read and write takes a millisecond longer.
func cycleFarAway(b *testing.B, r *report) {
	far := func(file string) string {
		path := rig.NewFaultyPath(b, file)
		path.Set(b, rig.Distant)
		return path.Path
	}
	ours, old := newSide(b, "leasefs", far(nativeFiles(b, 1, 1)[0])).byOpen(b), newSide(b, "leasefs, sanlock's format", far(oldFile(b, 1))).byOpen(b)
	floor := bare(b, far(writtenFile(b, 1)))
	interleave(r, turns, cyclesInTurn/2, ours, old, floor)
	r.figure("sanlock's format / native", ratio(old, ours))
	r.atMost("leasefs / bare", ratio(ours, floor), 1.5)
}

func severalDisks(b *testing.B, r *report) {
	one, three := newSide(b, "leasefs, one disk", nativeFiles(b, 1, 1)...), newSide(b, "leasefs, three disks", nativeFiles(b, 3, 1)...)
	disks := nativeFiles(b, 3, 1)
	third := rig.NewFaultyPath(b, disks[2])
	limping := newSide(b, "leasefs, one of three hung", disks[0], disks[1], third.Path)
	third.Set(b, rig.Hang)
	limping.hosts[0].Await(".status", "disks_working", "2")
	contenders := []*contender{one.byOpen(b), three.byOpen(b), limping.byOpen(b)}
	interleave(r, turns, cyclesInTurn, contenders...)
	r.atMost("three disks / one", ratio(contenders[1], contenders[0]), 2.5)
	r.atMost("one of three hung / three", ratio(contenders[2], contenders[1]), 1)
}

func sharedCycle(b *testing.B, r *report) {
	native := newSide(b, "leasefs", nativeFiles(b, 1, 1)...)
	ours, sanlock := native.contender(b, "", "shared", native.path), newTheirs(b, writtenFile(b, 1)).contender(b, ":SH")
	interleave(r, turns, cyclesInTurn, ours, sanlock)
	r.atLeast("sanlock / leasefs", ratio(sanlock, ours), 5)
}

func shellCommand(b *testing.B, r *report) {
	const job = "/bin/true"
	etcdAddress, native, t := startEtcd(b), newSide(b, "leasefs", nativeFiles(b, 1, 1)...), newTheirs(b, writtenFile(b, 1))
	command := func(name string, env []string, args ...string) *contender {
		return &contender{name: name, driver: startDriver(b, env, args...)}
	}
	ours := native.contender(b, " flock", "command", "flock", native.path, job)
	sanlock := command("sanlock client command", append(t.daemon.Env, "LD_LIBRARY_PATH="+*libraries),
		"retry", *sanlockPath, "client", "command", "-r", t.resource, "-c", job)
	wantBallots(b, t.resource, sanlock.driver)
	local := command("flock on a local file", nil, "command", "flock", filepath.Join(rig.Dir(b), "lock"), job)
	contenders := []*contender{ours, sanlock, local}
	var etcd *contender
	if etcdAddress != "" {
		etcd = command("etcdctl lock", etcdEnv(), "command", "etcdctl", "--endpoints", etcdAddress, "lock", "r", job)
		contenders = append(contenders, etcd)
	}
	interleave(r, 10, 10, contenders...)
	r.atLeast("sanlock / leasefs", ratio(sanlock, ours), 4)
	if etcd == nil {
		r.unmeasured("etcdctl / leasefs", "there is no etcd")
		return
	}
	r.atLeast("etcdctl / leasefs", ratio(etcd, ours), 7)
}

func etcdEnv() []string { return []string{"PATH=" + os.Getenv("PATH"), "ETCDCTL_API=3"} }
