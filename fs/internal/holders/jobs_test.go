package holders

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTestPinner(t *testing.T) *Pinner {
	p, err := NewPinner(t.TempDir())
	must(t, err)
	t.Cleanup(func() { p.Close() })
	return p
}

// newLease returns a file that a scan takes for a lease.
func newLease(t *testing.T) (*os.File, proc.File) {
	fd, err := unix.MemfdCreate("lease", unix.MFD_CLOEXEC)
	must(t, err)
	file := os.NewFile(uintptr(fd), "lease")
	t.Cleanup(func() { file.Close() })
	f, _ := proc.Identify(fd, "")
	return file, f
}

// Two requests that scan at once both find the child unbranded, and the later brand stays.
func TestRequestKeepsItsPinsForAChildThatAnotherRebrands(t *testing.T) {
	t.Parallel()
	lease, f := newLease(t)
	parent := exec.Command("sh", "-c", "sleep 60 3>&- & echo $!; wait")
	parent.ExtraFiles, parent.SysProcAttr = []*os.File{lease}, &syscall.SysProcAttr{Setpgid: true}
	out, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	defer parent.Wait()
	defer syscall.Kill(-parent.Process.Pid, syscall.SIGKILL)
	var child int
	_, err = fmt.Fscan(out, &child)
	must(t, err)

	pinner := newTestPinner(t)
	tracker := NewTracker(Scope{Device: f.Device, Brand: NewRequestBrand() | 1}, pinner)
	defer tracker.Close()
	holds := []Hold{{Inode: f.Inode, Access: unix.O_RDWR}}
	tracker.Scan(holds, false)
	tracker.Resting = true
	brand{stopper: tracker.scope.Brand - 1}.apply(child)
	tracker.Scan(holds, false)
	must(t, parent.Process.Kill())
	for range 4 * SureScans {
		tracker.Scan(holds, false)
	}
	if !pinner.all.Pinned(f.Device, f.Inode) {
		t.Errorf("the lease has no pin while %v live", tracker.Describe())
	}
}

// The inodes of two lockspaces on one mount can alternate, and signals wait for the scan.
func TestUnrelatedCrowdIsLookedUpOnceInAScan(t *testing.T) {
	t.Parallel()
	const jobs, theirs = 1000, lockspacePrefix + 2000
	pinner := newTestPinner(t)
	var holds []Hold
	for i := range uint64(jobs) {
		holds = append(holds, Hold{Inode: 2 * i})
		pinner.count(crowdOf(theirs), file{inode: 2*i + 1}, +1)
	}
	s := NewTracker(Scope{Brand: lockspacePrefix}, pinner).newSurvey(holds)
	began := time.Now()
	for j := job(1); j <= jobs; j++ {
		if s.follows(brand{stopper: theirs, job: j}) {
			t.Fatalf("job %d is followed", j)
		}
		if took := time.Since(began); took > 3*time.Second {
			t.Fatalf("%d of %d jobs took %v", j, jobs, took)
		}
	}
}

// Two lockspaces that scan at once both brand a job, and the later brand stays.
func TestCrowdIsFollowedWhicheverLockspaceBrandedIt(t *testing.T) {
	t.Parallel()
	const ours, first, second, worker = lockspacePrefix, lockspacePrefix + 1, lockspacePrefix + 2, 77
	pinner := newTestPinner(t)
	theirs := NewTracker(Scope{Brand: first}, pinner).newSurvey(nil)
	theirs.pinCount = finePins
	theirs.pin(worker, first, []file{{inode: 5}})
	theirs.pin(worker, second, nil)
	if !NewTracker(Scope{Brand: ours}, pinner).newSurvey([]Hold{{Inode: 5}}).follows(brand{stopper: second, job: worker}) {
		t.Error("a job that has our lease is not followed")
	}
	theirs.Close()
	if pinner.all.Pinned(0, 5) {
		t.Error("a pin is left")
	}
}

// The guard's first scan can come upon an orphan with no brand, and begin a job at it.
func TestPinsOutlastAJobThatAnotherHasNamedSince(t *testing.T) {
	t.Parallel()
	start := func(leases ...*os.File) *os.Process {
		cmd := exec.Command("sleep", "60")
		cmd.ExtraFiles = leases
		must(t, cmd.Start())
		t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		return cmd.Process
	}
	lost, f := newLease(t)
	other, pinned := newLease(t)
	parent, pinner := start(lost, other), newTestPinner(t)
	tracker := NewTracker(Scope{Device: f.Device, Brand: NewBrand()}, pinner)
	defer tracker.Close()
	holds := []Hold{{Inode: f.Inode, Access: unix.O_RDWR}}
	tracker.Scan(holds, false)

	orphan, err := proc.Read(start(lost).Pid)
	must(t, err)
	brand{stopper: tracker.scope.Brand, job: jobUnder(orphan.ID)}.apply(orphan.PID)
	must(t, parent.Kill())
	for range 10 * SureScans {
		tracker.Scan(holds, false)
	}
	if !pinner.all.Pinned(pinned.Device, pinned.Inode) {
		t.Errorf("the other lease has no pin while %v live", tracker.Describe())
	}
}
