// Package rig gives tests real mounts, loop devices, shells and sanlock daemons,
// and takes them all away again.
//
// leasefs kills whoever has a holding descriptor, with their descendants. So a
// test never takes a lease itself: its jobs do, or a copy of it run by Confined.
package rig

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Patience is how long anything may take before it counts as hung.
	Patience = 90 * time.Second

	binaryVariable   = "LEASEFS"
	strictVariable   = "LEASEFS_TEST_STRICT"
	confinedVariable = "LEASEFS_TEST_CONFINED"
)

// Main builds leasefs, which scripts find as $LEASEFS, and runs the tests.
func Main(m *testing.M) int {
	if os.Getenv(confinedVariable) != "" {
		return m.Run()
	}
	dir, err := newDir()
	defer os.RemoveAll(dir)
	if err == nil {
		err = build(filepath.Join(dir, "leasefs"))
	}
	// In memory, as by default: each grant writes there.
	memory, memoryErr := os.MkdirTemp("/dev/shm", "leasefs-test-")
	defer os.RemoveAll(memory)
	if err = cmp.Or(err, memoryErr, os.Setenv("LEASEFS_RUN_DIR", memory), os.Setenv(formatVariable, Format())); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return m.Run()
}

func build(binary string) error {
	args, cgo := []string{"build", "-o", binary}, "0" // as the packages are built
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args, cgo = append(args, "-race"), "1"
	}
	cmd := exec.Command("go", append(args, "github.com/leasefs/leasefs/cmd/leasefs")...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED="+cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building leasefs: %v\n%s", err, out)
	}
	return cmp.Or(os.Setenv(binaryVariable, binary), os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0"))
}

// Binary returns the path of the leasefs under test.
func Binary() string { return os.Getenv(binaryVariable) }

// Need skips the test unless it has what it needs. In CI that is a failure.
func Need(t testing.TB, have bool, what string) {
	t.Helper()
	if !have && os.Getenv(strictVariable) != "" {
		t.Fatalf("needs %s", what)
	} else if !have {
		t.Skipf("needs %s", what)
	}
}

// NeedRoot is Need for mounts and loop devices.
func NeedRoot(t testing.TB) {
	t.Helper()
	Need(t, os.Geteuid() == 0 && unix.Access("/dev/fuse", unix.W_OK) == nil, "root and /dev/fuse")
	// Without these a mount stops what it cannot tell from a holder's work, which may be no test's.
	Need(t, reportsForks(), "perf_event_open")
}

var reportsForks = sync.OnceValue(func() bool {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Size: unix.PERF_ATTR_SIZE_VER3}
	fd, err := unix.PerfEventOpen(&attr, -1, 0, -1, unix.PERF_FLAG_FD_CLOEXEC)
	return err == nil && unix.Close(fd) == nil
})

// NeedProgram is Need for a program on the PATH.
func NeedProgram(t testing.TB, name string) {
	t.Helper()
	_, err := exec.LookPath(name)
	Need(t, err == nil, name+" (scripts/test fetches it)")
}

// newDir avoids tmpfs, which accepts unaligned O_DIRECT and so hides bugs.
func newDir() (string, error) {
	parent := os.TempDir()
	var st unix.Statfs_t
	if unix.Statfs(parent, &st) == nil && st.Type == unix.TMPFS_MAGIC {
		parent = "/var/tmp"
	}
	dir, err := os.MkdirTemp(parent, "leasefs-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// Dir returns a scratch directory that other users can look into.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := newDir()
	Must(t, err)
	t.Cleanup(func() {
		// Rename first, so that a job which appends to a file here comes to its end.
		if err := cmp.Or(os.Rename(dir, dir+".gone"), os.RemoveAll(dir+".gone")); err != nil {
			t.Error(err)
		}
	})
	return dir
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for a condition, and ends the test if it never holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for until := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(until) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Read returns a file's content, or "" if it cannot be read.
func Read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

// Confined runs body in a process of its own, with the paths that setup returns.
// That also keeps other tests' forks from copying its descriptors for a moment,
// which would put off a last close.
func Confined(t *testing.T, setup func() []string, body func(paths []string)) {
	t.Helper()
	if paths := os.Getenv(confinedVariable); paths != "" {
		body(filepath.SplitList(paths))
		return
	}
	args := []string{strings.Join(setup(), string(filepath.ListSeparator)), os.Args[0], "-test.run=^" + t.Name() + "$"}
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") {
			args = append(args, fmt.Sprintf("-%s=%s", f.Name, f.Value))
		}
	})
	job := Start(t, `paths=$1; shift; `+confinedVariable+`=$paths exec "$@"`, args...)
	if r := job.WaitUpTo(10 * Patience); r.Status != 0 {
		t.Errorf("exit status %d\n%s%s", r.Status, r.Stdout, r.Stderr)
	}
}
