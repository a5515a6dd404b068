package births

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// roomy rings have no gaps but those that a test makes, however busy the machine is.
func roomy() *record { return &record{rings: rings{size: 64 * ringSize}} }

// newRecord returns one that reads its rings only when it is asked.
func newRecord(t *testing.T) *record {
	r := roomy()
	if r.begin(); r.refusal != nil && os.Getenv("LEASEFS_TEST_STRICT") == "" {
		t.Skipf("needs perf_event_open: %v", r.refusal)
	}
	closeInTheEnd(t, r)
	return r
}

func closeInTheEnd(t *testing.T, r *record) {
	t.Cleanup(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.rings.closeAll()
	})
}

// lastCPU is one that can go offline.
func lastCPU() int { return runtime.NumCPU() - 1 }

// orphanAfter runs a script on one processor, and then starts an orphan there.
func orphanAfter(t *testing.T, script string) proc.ID {
	out, err := exec.Command("taskset", "-c", strconv.Itoa(lastCPU()), "sh", "-c", script+`; (sleep 60 >/dev/null 2>&1 & echo $!)`).Output()
	pid, _ := strconv.Atoi(strings.TrimSpace(string(out)))
	orphan, errOrphan := proc.Read(pid)
	if err != nil || errOrphan != nil {
		t.Fatal(err, errOrphan)
	}
	if process, err := os.FindProcess(pid); err == nil {
		t.Cleanup(func() { _ = process.Kill() })
	}
	return orphan.ID
}

// judge returns "ours" if the record leads from an orphan to this process, and else what it says of that.
func (r *record) judge(orphan proc.ID) string {
	all, lasting := r.missing(time.Hour)
	r.mu.Lock()
	birth := r.latest[orphan.PID]
	r.mu.Unlock()
	isUs := func(b *Birth) bool { return b.PID == os.Getpid() }
	if !birth.Is(orphan) {
		birth = nil
	}
	for b := birth; b != nil; b = b.Parent {
		if isUs(b) && !all.Hide(orphan, birth, isUs) {
			return "ours"
		}
	}
	if lasting.Hide(orphan, birth, isUs) {
		return "in doubt"
	} else if all.Hide(orphan, birth, isUs) {
		return "not known yet"
	}
	return "another's"
}

func (r *record) want(t *testing.T, orphan proc.ID, want string) {
	t.Helper()
	got := r.judge(orphan)
	for until := time.Now().Add(time.Minute); got == "not known yet" && got != want && time.Now().Before(until); got = r.judge(orphan) {
		time.Sleep(time.Millisecond)
	}
	if got != want {
		t.Errorf("the orphan is %s, want %s", got, want)
	}
}

func (r *record) stopRing(t *testing.T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := unix.IoctlSetInt(r.rings.byCPU[lastCPU()].fd, unix.PERF_EVENT_IOC_DISABLE, 0); err != nil {
		t.Fatal(err)
	}
}

func TestForksThatWereNotReportedAreInDoubt(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, *record){
		"a ring stops":             func(t *testing.T, r *record) { r.stopRing(t) },
		"a processor comes online": func(_ *testing.T, r *record) { r.rings.close(lastCPU()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRecord(t)
			before := orphanAfter(t, ":")
			r.want(t, before, "ours")
			lose(t, r)
			r.want(t, orphanAfter(t, ":"), "in doubt")
			r.want(t, before, "ours")
			r.want(t, orphanAfter(t, ":"), "ours")
		})
	}
}

func TestForksThatOutrunTheRecordAreInDoubt(t *testing.T) {
	r := newRecord(t)
	r.rings.close(lastCPU())
	small, err := openRing(lastCPU(), os.Getpagesize())
	if err != nil {
		t.Fatal(err)
	}
	r.rings.byCPU[lastCPU()] = small
	r.want(t, orphanAfter(t, fmt.Sprintf(`for _ in $(seq %d); do (:); done`, os.Getpagesize()/64)), "in doubt")
}

func connection(t *testing.T) (one, other net.Conn) {
	one, other = net.Pipe()
	t.Cleanup(func() { one.Close() })
	return one, other
}

func TestPeerFillsAGapUnlessItHasOneThereToo(t *testing.T) {
	a, b := newRecord(t), newRecord(t)
	toB, toA := connection(t)
	a.share(toB, 0)
	a.stopRing(t)
	orphan := orphanAfter(t, ":")
	a.want(t, orphan, "not known yet")
	if all, lasting := a.missing(0); len(all) == 0 || len(lasting) != len(all) {
		t.Errorf("with no patience, of the gaps %v these last: %v", all, lasting)
	}
	b.share(toA, 0)
	a.want(t, orphan, "ours")

	a.stopRing(t)
	b.stopRing(t)
	orphan = orphanAfter(t, ":")
	a.want(t, orphan, "in doubt")
	b.want(t, orphan, "in doubt")
}

func TestHeirDoubtsOnlyItsOwnStartAndOnlyIfItIsNotTold(t *testing.T) {
	for _, want := range []string{"ours", "in doubt"} {
		old, heir := newRecord(t), roomy()
		toHeir, toOld := connection(t)
		before, saved, between := orphanAfter(t, ":"), old.snapshot(), orphanAfter(t, ":")
		heir.inherit(saved, toOld)
		closeInTheEnd(t, heir)
		heir.want(t, between, "not known yet")
		if want == "in doubt" {
			toHeir.Close()
		} else if err := old.share(toHeir, 0).Tell(); err != nil {
			t.Fatal(err)
		}
		heir.want(t, between, want)
		heir.want(t, before, "ours")
	}
}

func TestParentFromBeforeAGapMayBeAnotherWithItsPID(t *testing.T) {
	r := &record{latest: map[int]*Birth{}}
	r.add(fork{1, 2, 10 * time.Second})
	r.add(fork{2, 3, 30 * time.Second})
	for _, tc := range []struct {
		gap   Gap
		alive int
		want  bool
	}{
		{Gap{20 * time.Second, 21 * time.Second}, 1, true},
		{Gap{20 * time.Second, 21 * time.Second}, 2, false},
		{Gap{40 * time.Second, 41 * time.Second}, 1, false},
	} {
		if got := (Gaps{tc.gap}).Hide(proc.ID{PID: 3}, r.latest[3], func(b *Birth) bool { return b.PID == tc.alive }); got != tc.want {
			t.Errorf("%+v: got %v", tc, got)
		}
	}
}

func TestGapsMergeButNeverShrink(t *testing.T) {
	r := &record{}
	for i := range 3 * maxGaps {
		r.noteGap(time.Duration(i + 1))
	}
	if len(r.gaps) != maxGaps || r.gaps[0].From != 1 {
		t.Errorf("there are %d, and the first is %+v", len(r.gaps), r.gaps[0])
	}
}
