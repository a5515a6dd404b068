package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// The timeouts of test lockspaces, and the name of their one lockspace.
const (
	T         = time.Second
	W         = 2 * time.Second
	Lockspace = "jobs"
)

// Storage returns a formatted file.
func Storage(t testing.TB, flags ...string) string {
	t.Helper()
	path := filepath.Join(Dir(t), "leases.img")
	Init(t, path, flags...)
	return path
}

// Init formats storage, in the format under test unless the flags ask for one.
func Init(t testing.TB, path string, flags ...string) {
	t.Helper()
	initDisks(t, []string{path}, flags)
}

func initDisks(t testing.TB, disks, flags []string) {
	t.Helper()
	if r := Leasefs(t, slices.Concat([]string{"init"}, disks, []string{Lockspace}, unlessTTL(flags, "--io-timeout", "1"), withFormat(disks[0], flags))...).Wait(); r.Status != 0 {
		t.Fatalf("init: %+v", r)
	}
}

// Host is a mount and its daemon.
type Host struct {
	*Job
	Mountpoint string

	script  string
	pidFile string
	args    []string
}

// StartMount starts a daemon in the foreground; see Ready.
func StartMount(t testing.TB, storage string, flags ...string) *Host {
	t.Helper()
	return StartMountBy(t, `exec "$LEASEFS" "$@"`, storage, flags...)
}

// StartMountBy is StartMount through a script, which must exec leasefs with "$@".
// The script may make a mount namespace.
func StartMountBy(t testing.TB, script, storage string, flags ...string) *Host {
	t.Helper()
	NeedRoot(t)
	dir := Dir(t)
	h := &Host{script: script, Mountpoint: filepath.Join(dir, "mnt"), pidFile: filepath.Join(dir, "pid")}
	Must(t, os.Mkdir(h.Mountpoint, 0o755))
	h.args = slices.Concat([]string{"mount", "--foreground", "--pid-file", h.pidFile},
		unlessTTL(flags, "--fence-timeout", "2"), makesLockspaces(storage, flags), []string{storage}, flags, []string{h.Mountpoint})
	t.Cleanup(func() { _ = syscall.Unmount(h.Mountpoint, syscall.MNT_DETACH) }) // only a killed daemon leaves it
	h.start(t)
	return h
}

func (h *Host) start(t testing.TB) {
	job := Start(t, h.script, h.args...)
	h.Job = job
	t.Cleanup(func() {
		job.Signal(syscall.SIGCONT)
		job.Signal(syscall.SIGTERM)
		// 2 is a panic, and 66 a data race. A process of doubtful origin is likely to be another test's.
		if r := job.Wait(); t.Failed() || r.Status == 2 || r.Status == 66 || strings.Contains(r.Stderr, "of doubtful origin") {
			t.Errorf("the daemon on %s ended with %d:\n%s", h.Mountpoint, r.Status, r.Stderr)
		}
	})
}

// Ready waits until leases can be taken.
func (h *Host) Ready() *Host {
	h.t.Helper()
	h.await("the mount is ready", func() bool { return h.Running() && atoi(Read(h.pidFile)) == h.PID })
	return h
}

// Restart runs the same mount command again.
func (h *Host) Restart() *Host {
	h.t.Helper()
	h.start(h.t)
	return h.Ready()
}

// Mount returns a mount that is ready.
func Mount(t testing.TB, storage string, flags ...string) *Host {
	t.Helper()
	return StartMount(t, storage, flags...).Ready()
}

// Mounts mounts each storage, all at once.
func Mounts(t testing.TB, storage ...string) []*Host {
	t.Helper()
	var hosts []*Host
	for _, s := range storage {
		hosts = append(hosts, StartMount(t, s))
	}
	for _, h := range hosts {
		h.Ready()
	}
	return hosts
}

// Cluster returns mounts of one new file.
func Cluster(t testing.TB, count int) []*Host {
	t.Helper()
	NeedRoot(t)
	return Mounts(t, slices.Repeat([]string{Storage(t)}, count)...)
}

// Path returns the path of a file in the lockspace.
func (h *Host) Path(name string) string { return filepath.Join(h.Mountpoint, Lockspace, name) }

// PathInside is Path for a mount in a namespace of its own.
func (h *Host) PathInside(name string) string { return procPath(h.PID, "root") + h.Path(name) }

// Label returns a line's value from a file in the lockspace. It is read by a
// child, since a reader can be taken for a holder.
func (h *Host) Label(name, label string) string {
	out, _ := exec.Command("cat", h.Path(name)).Output()
	return Label(string(out), label)
}

// Label returns the value of the first line with that label.
func Label(text, label string) string {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, label+" "); ok {
			return strings.TrimSuffix(value, "\n")
		}
	}
	return ""
}

// Await waits until a file in the lockspace has that line.
func (h *Host) Await(name, label, value string) {
	h.t.Helper()
	Eventually(h.t, name+" says "+label+" "+value, func() bool {
		time.Sleep(20 * time.Millisecond)
		return h.Label(name, label) == value
	})
}

// AwaitLog waits until the daemon has logged the words.
func (h *Host) AwaitLog(words string) {
	h.t.Helper()
	Eventually(h.t, "the log says "+words, func() bool { return strings.Contains(h.Stderr(), words) })
}

// Hold starts a job that holds a resource until it is signalled.
func (h *Host) Hold(name string) *Job {
	h.t.Helper()
	return Start(h.t, `exec 9>"$1" || exit; echo held; exec sleep 600`, h.Path(name)).AwaitOutput("held")
}

// Guard returns the process ID of the daemon's first guard.
func (h *Host) Guard() int { return h.Helper("lease-guard") }

// Helper waits for the first of the Helpers.
func (h *Host) Helper(name string) int {
	h.t.Helper()
	var pids []int
	Eventually(h.t, "there is a "+name, func() bool { pids = h.Helpers(name); return len(pids) > 0 })
	return pids[0]
}

// Helpers returns the process IDs of the daemon's live children with a name.
func (h *Host) Helpers(name string) []int {
	return slices.DeleteFunc(Children(h.PID), func(pid int) bool { return Read(procPath(pid, "comm")) != name+"\n" || !Alive(pid) })
}

// ReplaceGuard kills the guard, and waits for the daemon to start another.
func (h *Host) ReplaceGuard() {
	h.t.Helper()
	replaced := func() int { return strings.Count(h.Stderr(), "another has been started") }
	before := replaced()
	Must(h.t, syscall.Kill(h.Guard(), syscall.SIGKILL))
	Eventually(h.t, "there is another guard", func() bool { return replaced() > before })
}
