package births

import (
	"fmt"
	"net"
	"os"
	"os/exec"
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

// lastCPU is the last on which this process may run.
func lastCPU() (cpu int) {
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed) // taskset would fail
	for ; allowed.Count() > 1 || !allowed.IsSet(cpu); cpu++ {
		allowed.Clear(cpu)
	}
	return cpu
}

// orphanAfter runs a script on one processor, and then starts an orphan there.
func orphanAfter(t *testing.T, script string) proc.ID {
	out, err := exec.Command("taskset", "-c", strconv.Itoa(lastCPU()), "sh", "-c", script+`; (sleep 60 >/dev/null 2>&1 & echo $!)`).Output()
	return named(t, string(out), err)
}

// named returns the process whose PID a script has printed.
func named(t *testing.T, out string, err error) proc.ID {
	pid, _ := strconv.Atoi(strings.TrimSpace(out))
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
	var gaps Gaps
	for i := range time.Duration(3 * maxGaps) {
		gaps = append(gaps, Gap{2*i + 1, 2*i + 2}).tidy()
	}
	if len(gaps) != maxGaps || gaps[0].From != 1 || gaps[0].To+1 != gaps[1].From {
		t.Errorf("there are %d, and they begin with %+v", len(gaps), gaps[:2])
	}
}

func TestPeersWithGapsAtDifferentTimesBothKnowAll(t *testing.T) {
	a, b := newRecord(t), newRecord(t)
	var orphans []proc.ID
	for _, r := range []*record{a, b} {
		r.missing(0)
		r.stopRing(t)
		orphans = append(orphans, orphanAfter(t, ":"))
		r.missing(0)
	}
	a.merge(*b.snapshot())
	b.merge(*a.snapshot())
	for _, orphan := range orphans {
		a.want(t, orphan, "ours")
		b.want(t, orphan, "ours")
	}
}

func TestWhatOnePeerTellsIsPassedOnToTheOthers(t *testing.T) {
	first, daemon, second := newRecord(t), newRecord(t), newRecord(t)
	one, other := connection(t)
	toSecond, toDaemon := connection(t)
	first.share(one, 0)
	daemon.share(other, 0)
	daemon.share(toSecond, 0)
	first.stopRing(t)
	daemon.stopRing(t)
	orphan := orphanAfter(t, ":")
	first.want(t, orphan, "in doubt")
	second.share(toDaemon, 0)
	for until := time.Now().Add(time.Minute); first.judge(orphan) != "ours" && time.Now().Before(until); {
		time.Sleep(time.Millisecond)
	}
	first.want(t, orphan, "ours")
}

func TestLaterChildOfOneThatLivedThroughAGapIsNotInDoubt(t *testing.T) {
	r := newRecord(t)
	parent := exec.Command("sh", "-c", `read -r _; sleep 60 >/dev/null 2>&1 & echo $!`)
	var out strings.Builder
	in, _ := parent.StdinPipe()
	if parent.Stdout = &out; parent.Start() != nil {
		t.Fatal("cannot start a shell")
	}
	r.missing(0)
	r.stopRing(t)
	r.missing(0)
	r.checkLiving()
	in.Close()
	err := parent.Wait()
	r.want(t, named(t, out.String(), err), "ours")
}

func TestHeirThatGetsNoReportsGivesUpOnASilentPeer(t *testing.T) {
	old, heir := newRecord(t), &record{rings: rings{size: 3 * os.Getpagesize()}} // which the kernel refuses
	_, toOld := connection(t)
	heir.inherit(old.snapshot(), toOld)
	orphan := orphanAfter(t, ":")
	for until := time.Now().Add(time.Minute); time.Now().Before(until); time.Sleep(20 * time.Millisecond) {
		if _, lasting := heir.missing(200 * time.Millisecond); lasting.Hide(orphan, nil, nil) {
			return
		}
	}
	t.Error("the orphan never comes into doubt")
}
