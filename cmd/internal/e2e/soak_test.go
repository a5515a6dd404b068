package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

var (
	soakTime  = flag.Duration("soak", 10*time.Second, "how long TestSoak injects faults")
	soakDisks = flag.Int("soak-disks", 1, "how many disks TestSoak's lockspace has; several are native")
)

// soakWorker takes $1 over and over, and logs each section's token to $2. The
// logging is done by a child that has no descriptor and ignores SIGTERM, and it
// goes on for as long as the file $3 says that its host is in trouble. A sharer
// has no token, and logs that of the last exclusive section before its hold.
const soakWorker = `exec 2>/dev/null; export f=$1 log=$2 trouble=$3 who=$4
	work() {
		( trap '' TERM
		  for ((i = RANDOM % 5; i >= 0; i--)); do echo "$token $1" >>"$log"; sleep 0.05; done
		  while [ -e "$trouble" ]; do echo "$token $1" >>"$log"; sleep 0.05; done ) 9<&- &
		wait
	}
	section() { token=$(sed -n 's/^token //p' <&9); [ -n "$token" ] && work "$who"; }
	shared() { work "shared.$who.$BASHPID"; }
	share() { flock -s "$@" 9 || return; read -r token _ < <(tail -n 1 "$log"); token=${token:-0}; shared; }
	while [ ! -e "$log.stop" ] && [ -e "${log%/*}" ]; do
		case $((RANDOM % 9)) in
		0) ( section ) 9<>"$f" ;;
		1) ( flock 9 && section ) 9<"$f" ;;
		2) ( flock -n 9 && section ) 9<"$f" ;;
		3) ( flock -w 0.$((RANDOM % 9 + 1)) 9 && section ) 9<"$f" ;;
		4) ( share ) 9<"$f" ;;
		5) ( share -n ) 9<"$f" ;;
		6) ( section && flock -s 9 && shared ) 9<>"$f" ;;
		7) ( share && flock 9 && section ) 9<"$f" ;;
		8) ( share && if flock -n 9; then section; else shared; fi ) 9<"$f" ;;
		esac
		sleep 0.1
	done`

// soakHost is a mount that has at most one fault at a time.
type soakHost struct {
	*rig.Host
	paths   []*rig.FaultyPath // one for each disk
	trouble string
	mend    func() // nil while it is healthy
	mendAt  time.Time
}

// soakFaults each begin a fault, and return what ends it.
func soakFaults(t *testing.T) map[string]func(*soakHost) func() {
	storage := func(f rig.Fault) func(*soakHost) func() {
		return func(h *soakHost) func() { return h.strike(t, f, *soakDisks-rand.N(*soakDisks/2+1)) }
	}
	minority := func(f rig.Fault) func(*soakHost) func() {
		return func(h *soakHost) func() {
			before, mend := rig.Start(t, `cat "$1"`, h.Path(".status")).Wait().Stdout, h.strike(t, f, *soakDisks/2)
			return func() {
				// One that has yet to renew may still fail of its last fault.
				if rig.Label(before, "last_renewal_seconds") == "0" && h.Label(".status", "generation") != rig.Label(before, "generation") {
					t.Errorf("a minority of the disks has ended the membership of %s", h.Mountpoint)
				}
				mend()
			}
		}
	}
	fatal := func(end func(*soakHost)) func(*soakHost) func() {
		return func(h *soakHost) func() {
			end(h)
			return func() {
				if r := h.Wait(); r.Status == 2 || r.Status == 66 {
					t.Fatalf("the daemon crashed:\n%s", r.Stderr)
				}
				h.Restart()
			}
		}
	}
	faults := map[string]func(*soakHost) func(){
		"storage hangs": storage(rig.Hang), "storage errors": storage(rig.Fail),
		"writes land late": storage(rig.HangWrites), "reads are slow": storage(rig.SlowReads),
		"daemon stopped": func(h *soakHost) func() {
			h.Signal(syscall.SIGSTOP)
			return func() { h.Signal(syscall.SIGCONT) }
		},
		"daemon killed": fatal(func(h *soakHost) { h.Signal(syscall.SIGKILL) }),
		"guard killed, then daemon": fatal(func(h *soakHost) {
			h.ReplaceGuard()
			h.Signal(syscall.SIGKILL)
		}),
		"connection aborted": fatal(func(h *soakHost) { _ = syscall.Unmount(h.Mountpoint, syscall.MNT_FORCE) }),
	}
	if *soakDisks > 1 {
		faults["a minority hangs"], faults["a minority errors"] = minority(rig.Hang), minority(rig.Fail)
		faults["a minority's writes land late"], faults["a minority is slow"] = minority(rig.HangWrites), minority(rig.SlowReads)
	}
	return faults
}

// strike gives some of the host's paths a fault, and returns what ends it.
func (h *soakHost) strike(t *testing.T, f rig.Fault, count int) (mend func()) {
	for _, i := range rand.Perm(len(h.paths))[:count] {
		h.paths[i].Set(t, f)
	}
	return func() {
		for _, p := range h.paths {
			p.Set(t, rig.Healthy)
		}
	}
}

func soakStorage(t *testing.T) []string {
	if *soakDisks == 1 {
		return []string{rig.Storage(t, "--hosts", "5")}
	}
	return rig.NativeDisks(t, *soakDisks, "--hosts", "5")
}

// TestSoak is what scripts/soak runs, for longer.
func TestSoak(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	disks, dir := soakStorage(t), rig.Dir(t)
	resources := []string{"a", "b"}
	var hosts []*soakHost
	for i := range 3 {
		h, paths := &soakHost{trouble: filepath.Join(dir, fmt.Sprint("trouble", i))}, []string(nil)
		for j, disk := range disks {
			h.paths = append(h.paths, rig.NewFaultyPath(t, disk))
			paths = append(paths, h.paths[j].Path)
		}
		h.Host = rig.StartMount(t, paths[0], paths[1:]...)
		hosts = append(hosts, h)
	}
	var workers []*rig.Job
	for i, h := range hosts {
		for j, name := range slices.Repeat(resources, 2) {
			rig.Start(t, `touch "$1"`, h.Ready().Path(name)).Want(0)
			workers = append(workers, rig.Start(t, soakWorker, h.Path(name), filepath.Join(dir, name), h.trouble, fmt.Sprint(i, ".", j)))
		}
	}

	injected := injectFaults(t, hosts, time.Now().Add(*soakTime))
	for _, name := range resources {
		rig.Must(t, os.WriteFile(filepath.Join(dir, name+".stop"), nil, 0o644))
	}
	for _, w := range workers {
		w.Wait()
	}
	sections, shared := 0, 0
	for _, name := range resources {
		alone, together := checkSections(t, rig.Read(filepath.Join(dir, name)))
		sections, shared = sections+alone, shared+together
		for _, h := range hosts {
			h.Await(".status", "state", "joined")
			rig.Start(t, `flock "$1" true`, h.Path(name)).Want(0)
		}
	}
	if sections+shared == 0 || len(injected) == 0 {
		t.Error("nothing was put to the test")
	}
	fmt.Printf("soak: %v, %d exclusive and %d shared sections checked, faults: %v\n", *soakTime, sections, shared, injected)
}

func injectFaults(t *testing.T, hosts []*soakHost, until time.Time) map[string]int {
	faults, injected := soakFaults(t), map[string]int{}
	names := slices.Sorted(maps.Keys(faults))
	for troubled := 0; troubled > 0 || time.Now().Before(until); time.Sleep(rand.N(rig.T)) {
		switch h := hosts[rand.N(len(hosts))]; {
		case h.mend != nil && time.Now().After(h.mendAt):
			rig.Must(t, os.Remove(h.trouble))
			h.mend()
			h.mend, h.mendAt = nil, time.Now().Add(rand.N(2*dead))
			troubled--
		case h.mend == nil && time.Now().After(h.mendAt) && time.Now().Before(until) && h.Label(".status", "state") == "joined":
			name := names[rand.N(len(names))]
			t.Logf("%s: %s on %s", time.Now().Format(time.TimeOnly), name, h.Mountpoint)
			rig.Must(t, os.WriteFile(h.trouble, nil, 0o644))
			time.Sleep(rand.N(rig.T)) // time for one of its workers to get in
			h.mend, h.mendAt = faults[name](h), time.Now().Add(rand.N(2*dead))
			injected[name]++
			troubled++
		}
	}
	return injected
}

// checkSections counts the sections in a log. Two that overlap make a token fall,
// or bring an exclusive section's token back after someone else has logged it.
func checkSections(t *testing.T, log string) (sections, shared int) {
	sharers := map[string]bool{}
	var last int
	var lastWho string
	for number, line := range strings.Split(strings.TrimSpace(log), "\n") {
		var token int
		var who string
		_, err := fmt.Sscan(line, &token, &who)
		sharing := strings.HasPrefix(who, "shared")
		if sharing {
			sharers[who] = true
		}
		if err != nil || token < last || token == last && who != lastWho && !sharing {
			t.Fatalf("line %d is %q, after token %d of worker %s", number+1, line, last, lastWho)
		}
		if token > last {
			sections++
		}
		last, lastWho = token, who
	}
	return sections, len(sharers)
}
