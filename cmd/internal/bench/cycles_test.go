package bench

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// duel is a resource of leasefs's and one of sanlock's, on storage of one kind.
type duel struct {
	b        *testing.B
	path     string
	other    string // the path on a second host
	sanlock  *rig.Sanlock
	resource string
}

func newDuel(b *testing.B, newStorage func(*testing.B, int) string, ourHosts, theirHosts int) duel {
	storage := newStorage(b, 1)
	mount, second := startMount(b, storage, ourHosts), rig.StartMount(b, storage, "--io-timeout", cycleT, "--host-id", "1")
	sanlock, resources := joinSanlock(b, newStorage(b, 1), 1, theirHosts)
	return duel{b, create(b, mount, "r"), second.Ready().Path("r"), sanlock, resources[0]}
}

func (d duel) ours(name, mode string) *contender {
	return &contender{name: "leasefs " + name, driver: startDriver(d.b, nil, mode, d.path)}
}

func (d duel) theirs(suffix string) *contender {
	return &contender{name: "sanlock acquire, release", driver: startDriver(d.b, d.sanlock.Env, "sanlock", d.resource+suffix)}
}

func (d duel) wantBallots(theirs *contender, ours ...*contender) {
	wantBallots(d.b, theirLeader(d.b, d.resource), theirs.driver)
	var drivers []*driver
	for _, c := range ours {
		drivers = append(drivers, c.driver)
	}
	wantBallots(d.b, ourLeader(d.b, d.path), drivers...)
}

// bare does the nine I/Os of a cycle at leasefs's sizes, with nothing around them.
func bare(b *testing.B, storage string, hosts int) *contender {
	return &contender{name: "the nine I/Os, bare", driver: startDriver(b, nil, "bare", storage, strconv.Itoa((hosts+2)*512))}
}

func ratio(a, b *contender) float64 { return a.times.median().Seconds() / b.times.median().Seconds() }

// Each contender gets this many turns, of this many cycles.
const turns, cyclesInTurn = 10, 20

func cycleOnFile(b *testing.B, r *report) { defaultFormats(b, r, writtenFile, 8) }
func cycleOnLoop(b *testing.B, r *report) { defaultFormats(b, r, loopDevice, 6) }

func defaultFormats(b *testing.B, r *report, newStorage func(*testing.B, int) string, faster float64) {
	d := newDuel(b, newStorage, ourHosts, theirHosts)
	open, flock := d.ours("open, close", "open"), d.ours("open, flock, close", "flock")
	theirs, floor := d.theirs(""), bare(b, newStorage(b, 1), ourHosts)
	unlock := d.ours("open, flock, unlock, close", "unlock")
	// A resource's last holder may skip a phase. Hosts that take turns cannot.
	inTurn := &contender{name: "leasefs, two hosts in turn", driver: startDriver(b, nil, "unlock", d.path, d.other)}

	interleave(r, turns, cyclesInTurn, open, flock, unlock, inTurn, theirs, floor)
	d.wantBallots(theirs, open, flock, unlock, inTurn)
	r.atLeast("sanlock / leasefs open", ratio(theirs, open), faster)
	r.atLeast("sanlock / leasefs flock", ratio(theirs, flock), faster)
	r.atMost("leasefs open / bare", ratio(open, floor), 1.3)
	r.atMost("leasefs flock / bare", ratio(flock, floor), 1.3)
	r.figure("sanlock / leasefs unlock", ratio(theirs, unlock))
	r.figure("sanlock / two hosts in turn", ratio(theirs, inTurn))
	r.figure("sanlock / bare", ratio(theirs, floor))
}

func cycleOnOneFormat(b *testing.B, r *report, hosts int) {
	d := newDuel(b, writtenFile, hosts, hosts)
	ours, theirs, floor := d.ours("open, close", "open"), d.theirs(""), bare(b, writtenFile(b, 1), hosts)
	interleave(r, turns, cyclesInTurn, ours, theirs, floor)
	d.wantBallots(theirs, ours)
	r.atLeast("sanlock / leasefs", ratio(theirs, ours), 4)
	r.figure("leasefs / bare", ratio(ours, floor))
}

func sharedCycle(b *testing.B, r *report) {
	d := newDuel(b, writtenFile, ourHosts, theirHosts)
	ours, theirs := d.ours("open, flock -s, close", "shared"), d.theirs(":SH")
	interleave(r, turns, cyclesInTurn, ours, theirs)
	d.wantBallots(theirs, ours)
	r.atLeast("sanlock / leasefs", ratio(theirs, ours), 5)
}

func shellCommand(b *testing.B, r *report) {
	const job = "/bin/true"
	etcdAddress, d := startEtcd(b), newDuel(b, writtenFile, ourHosts, theirHosts)
	command := func(name string, env []string, args ...string) *contender {
		return &contender{name: name, driver: startDriver(b, env, args...)}
	}
	ours := command("leasefs flock", nil, "command", "flock", d.path, job)
	theirs := command("sanlock client command", append(d.sanlock.Env, "LD_LIBRARY_PATH="+*libraries),
		"retry", *sanlockPath, "client", "command", "-r", d.resource, "-c", job)
	local := command("flock on a local file", nil, "command", "flock", filepath.Join(rig.Dir(b), "lock"), job)
	contenders := []*contender{ours, theirs, local}
	var etcd *contender
	if etcdAddress != "" {
		etcd = command("etcdctl lock", []string{"PATH=" + os.Getenv("PATH"), "ETCDCTL_API=3"}, "command", "etcdctl", "--endpoints", etcdAddress, "lock", "r", job)
		contenders = append(contenders, etcd)
	}
	interleave(r, 10, 10, contenders...)
	d.wantBallots(theirs, ours)
	r.atLeast("sanlock / leasefs", ratio(theirs, ours), 3)
	if etcd == nil {
		r.unmeasured("etcdctl / leasefs", "there is no etcd")
		return
	}
	r.atLeast("etcdctl / leasefs", ratio(etcd, ours), 5)
}
