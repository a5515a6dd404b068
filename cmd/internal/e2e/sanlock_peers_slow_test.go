package e2e

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

var interopTime = flag.Duration("interop", 0, "run the slow tests beside sanlock, and let hosts contend for this long")

// sanlockDead is how long a sanlock host is given, and gives.
const sanlockDead = 8*rig.T + 60*time.Second

// TestSlowInterop is what scripts/interop runs.
func TestSlowInterop(t *testing.T) {
	if *interopTime == 0 {
		t.Skip("takes over a minute; scripts/interop runs it")
	}
	rig.NeedRoot(t)
	together(t, map[string]func(*testing.T){
		"leasefs takes over": checkLeasefsTakesOver, "sanlock takes over": checkSanlockTakesOver, "contention": checkContention,
		"sanlock refuses our host ID": func(t *testing.T) { onEachGeometry(t, checkSanlockRefusesOurID) },
	})
}

func checkSanlockRefusesOurID(t *testing.T, p *peers) {
	h := rig.Mount(t, p.storage, "--host-id", "1")
	holder := h.Hold("r")
	joining := rig.StartSanlock(t, "rival").Client("add_lockspace", "-s", "jobs:1:"+p.storage+":0", "-o", "1")
	joining.WaitUpTo(2 * sanlockDead)
	joining.Want(1, "done -262")
	wantEqual(t, "our generation", h.Label(".hosts/1", "owner_generation"), "1")
	wantEqual(t, "our holder lives", holder.Running(), true)
}

func joinedSanlock(t *testing.T, storage string, id int) *rig.Sanlock {
	s := rig.StartSanlock(t, fmt.Sprint("peer", id))
	s.Client("add_lockspace", "-s", fmt.Sprintf("jobs:%d:%s:0", id, storage), "-o", "1").Want(0)
	return s
}

// takeoverModes are the resources that the dying host has, and sanlock's suffix for each.
var takeoverModes = map[string]string{"exclusive": "", "shared": ":SH"}

func resourceIn(t *testing.T, storage, name string) string {
	return fmt.Sprintf("jobs:%s:%s:%s", name, storage, offsetOf(t, storage, 1, name))
}

// wantTakeover waits for jobs that print the time when they get host 1's leases.
func wantTakeover(t *testing.T, by string, slot *slotWatch, waiters map[string]*rig.Job) {
	for name, waiter := range waiters {
		r := waiter.WaitUpTo(2 * sanlockDead)
		var nanos int64
		if _, err := fmt.Sscan(r.Stdout, &nanos); err != nil {
			t.Fatalf("%v: %+v", err, r)
		}
		earliest, _, _ := slot.last()
		waited := time.Unix(0, nanos).Sub(earliest)
		if waited < sanlockDead {
			t.Errorf("the %s lease was taken after %v, before %v had passed", name, waited, sanlockDead)
		}
		fmt.Printf("interop: %s took a dead host's %s lease %.1f s after its last renewal\n", by, name, waited.Seconds())
	}
}

func checkLeasefsTakesOver(t *testing.T) {
	storage := rig.SanlockStorage(t)
	h, s := rig.StartMount(t, storage, "--host-id", "2"), joinedSanlock(t, storage, 1)
	slot, client, waiters := watchSlot(t, storage), s.NewHolder(), map[string]*rig.Job{}
	for name, suffix := range takeoverModes {
		rig.Start(t, `flock -u "$1" true`, h.Ready().Path(name)).Want(0)
		client.Do("acquire", resourceIn(t, storage, name)+suffix).Want(0)
		waiters[name] = rig.Start(t, `exec flock "$1" date +%s%N`, h.Path(name)).AwaitBlocked()
	}
	s.Daemon.SignalGroup(syscall.SIGKILL)
	client.Signal(syscall.SIGKILL)
	wantTakeover(t, "leasefs", slot, waiters)
}

func checkSanlockTakesOver(t *testing.T) {
	storage := rig.SanlockStorage(t)
	h, s := rig.StartMount(t, storage, "--host-id", "1"), joinedSanlock(t, storage, 2)
	holders := []*rig.Job{h.Ready().Hold("exclusive"), sharer(t, h.Path("shared"))}
	slot, waiters := watchSlot(t, storage), map[string]*rig.Job{}
	for name := range takeoverModes {
		waiters[name] = s.Start(`until sanlock client acquire -r "$1" -p "$2" >&2; do sleep 0.5; done; date +%s%N`,
			resourceIn(t, storage, name), fmt.Sprint(s.NewHolder().PID))
	}
	h.Signal(syscall.SIGKILL)
	wantStopped(t, holders...)
	wantTakeover(t, "sanlock", slot, waiters)
}

// Both workers add one to the file "counter", slowly, and log when they come and go.
const (
	leasefsContender = `cd "$1"; while [ ! -e stop ]; do
		( echo "in $3" >>log; read -r n <counter; sleep 0.005; echo $((n + 1)) 1<>counter; echo "out $3" >>log ) 9>"$2" || exit
		sleep 0.0$((RANDOM % 5))
	done`
	sanlockContender = `
import os, random, time
os.chdir(sys.argv[1])
space, name, path, offset = sys.argv[2].split(":")
lease, fd = (space.encode(), name.encode(), [(path, int(offset))]), sanlock.register()
log = open("log", "a", buffering=1)
while not os.path.exists("stop"):
    try:
        sanlock.acquire(*lease, slkfd=fd)
    except sanlock.SanlockException as e:
        print(e.errno)
    else:
        log.write(f"in {sys.argv[3]}\n")
        with open("counter", "r+") as counter:
            n = int(counter.read())
            time.sleep(0.005)
            counter.seek(0)
            counter.write(f"{n + 1}\n")
        log.write(f"out {sys.argv[3]}\n")
        sanlock.release(*lease, slkfd=fd)
    time.sleep(random.randrange(5) / 100)`
)

func checkContention(t *testing.T) {
	storage, dir := rig.SanlockStorage(t), rig.Dir(t)
	mounts := []*rig.Host{rig.StartMount(t, storage, "--host-id", "1"), rig.StartMount(t, storage, "--host-id", "3")}
	daemons := []*rig.Sanlock{joinedSanlock(t, storage, 2), joinedSanlock(t, storage, 4)}
	rig.Start(t, `flock -u "$1" true; echo 0 >"$2/counter"`, mounts[0].Ready().Path("r"), dir).Want(0)
	resource, workers := resourceIn(t, storage, "r"), map[string]*rig.Job{}
	for i := range 2 {
		ours, theirs := fmt.Sprint("leasefs", 2*i+1), fmt.Sprint("sanlock", 2*i+2)
		workers[ours] = rig.Start(t, leasefsContender, dir, mounts[i].Ready().Path("r"), ours)
		workers[theirs] = daemons[i].Python(sanlockContender, dir, resource, theirs)
	}
	time.Sleep(*interopTime)
	rig.Must(t, os.WriteFile(dir+"/stop", nil, 0o644))
	refusals := map[string]int{}
	for _, w := range workers {
		for _, code := range strings.Fields(w.Want(0).Stdout) {
			refusals[code]++
		}
	}

	grants, total, inside := map[string]int{}, 0, ""
	for number, line := range strings.Split(strings.TrimSpace(rig.Read(dir+"/log")), "\n") {
		step, who, _ := strings.Cut(line, " ")
		if step == "out" {
			inside = ""
			continue
		}
		if inside != "" {
			t.Errorf("at line %d, %s came in while %s held the lease", number+1, who, inside)
		}
		inside, total = who, total+1
		grants[who]++
	}
	wantEqual(t, "the counter", rig.Read(dir+"/counter"), fmt.Sprintln(total))
	wantEqual(t, "hosts that got the lease", len(grants), len(workers))
	fmt.Printf("interop: %d grants in %v: %v; sanlock's refusals: %v\n", total, *interopTime, grants, refusals)
}
