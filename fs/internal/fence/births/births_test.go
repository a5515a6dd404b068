package births

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
)

func TestOrphanKeepsItsAncestorsThroughABurstOfForks(t *testing.T) {
	if Watch() != nil {
		t.Skip("needs root, for perf_event_open")
	}
	// The loop fills the rings several times over, and brings on a sweep.
	out, err := exec.Command("sh", "-c", `(sleep 60 >/dev/null 2>&1 & echo $!); for _ in $(seq 4200); do (:); done`).Output()
	pid, _ := strconv.Atoi(strings.TrimSpace(string(out)))
	orphan, errOrphan := proc.Read(pid)
	self, errSelf := proc.Read(os.Getpid())
	if err != nil || errOrphan != nil || errSelf != nil {
		t.Fatal(err, errOrphan, errSelf)
	}
	if process, err := os.FindProcess(pid); err == nil {
		defer process.Kill()
	}
	if b := Of(orphan.ID); b == nil || !b.Parent.Parent.Parent.Is(self.ID) {
		t.Errorf("its birth is %+v, and should be three below this process", b)
	}
	if b := Of(proc.ID{PID: pid, Start: orphan.Start + 200}); b != nil {
		t.Errorf("a later process with its PID has the birth %+v", b)
	}
}

func TestEndlessChainOfForksKeepsItsFirstAncestors(t *testing.T) {
	const unused = 1 << 30 // above any PID
	r := &record{latest: map[int]*Birth{}}
	for i := range 10 * maxDepth {
		r.add(fork{parent: unused + i, child: unused + i + 1})
	}
	steps, b := 0, r.latest[unused+10*maxDepth]
	for ; b.Parent != nil; b = b.Parent {
		steps++
	}
	if r.sweep(); steps != maxDepth || b.PID != unused || len(r.latest) != 0 {
		t.Errorf("%d steps lead to %d, and a sweep leaves %d", steps, b.PID, len(r.latest))
	}
}

func TestRecordGoesOnFromAnothersPast(t *testing.T) {
	old, own := &record{latest: map[int]*Birth{}}, &record{latest: map[int]*Birth{}}
	var now time.Duration
	tell := func(parent, child int, to ...*record) {
		now += 2 * forkTime
		for i, r := range to {
			r.add(fork{parent, child, now + time.Duration(i)})
		}
	}
	// A chain that is too deep hangs from its last ancestor that fits, even once that one's PID is another's.
	const root, stranger, last, reused, child = 1000, 5, 1000 + maxDepth, 7, 8
	tell(stranger, reused, old, own)
	from := now
	for pid := root; pid < last; pid++ {
		tell(pid, pid+1, old)
	}
	tell(stranger, last-1, old)
	tell(root, reused, old)
	own.gaps = Gaps{{from, now}}
	tell(last, last+1, old, own)
	p := past{Until: now, Births: old.list()}
	tell(last+1, last+2, own)
	tell(reused, child, own)
	if !own.merge(p) || len(own.gaps) > 0 {
		t.Errorf("the gaps are %v", own.gaps)
	}
	for pid, want := range map[int]int{last + 1: root, last + 2: root, last - 1: stranger, child: root} {
		b := own.latest[pid]
		for ; b.Parent != nil; b = b.Parent {
		}
		if b.PID != want {
			t.Errorf("%d descends from %d, want %d", pid, b.PID, want)
		}
	}
}

func TestMergeKeepsApartTwoBirthsThatShareAPID(t *testing.T) {
	own, other := &record{latest: map[int]*Birth{}, gaps: Gaps{{1, 2}}}, &record{latest: map[int]*Birth{}}
	for i, r := range []*record{own, other} {
		at := time.Duration(100 + i)
		r.addAll([]fork{{10, 5, at}, {5, 6, at + 10}, {20, 5, at + 20}, {5, 7, at + 30}})
	}
	own.merge(past{Until: time.Second, Births: other.list()})
	if first, second := own.latest[6].Parent.Parent.PID, own.latest[7].Parent.Parent.PID; first != 10 || second != 20 {
		t.Errorf("the grandparents are %d and %d", first, second)
	}
}
