// Package proc reads what /proc says about processes. Any of them may exit at
// any moment, so every error just means "cannot tell".
package proc

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ID names a process for good, although its PID may be reused.
type ID struct {
	PID   int
	Start uint64 // in clock ticks since boot
}

// Started returns its start as a time since the boot, rounded down.
func (id ID) Started() time.Duration { return time.Duration(id.Start) * Tick }

// Tick is the unit of a start.
const Tick = 10 * time.Millisecond

// Process is a process's place in the tree.
type Process struct {
	ID
	Parent  int
	Command string
}

// Read describes a process.
func Read(pid int) (Process, error) {
	text, err := readFile(pid, "stat")
	if err != nil {
		return Process{}, err
	}
	// The command may hold anything, parentheses too.
	first, last := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.SplitN(strings.TrimSpace(text[last+1:]), " ", 21)
	if first < 0 || last < first || len(fields) < 20 {
		return Process{}, fmt.Errorf("/proc/%d/stat has an unknown form", pid)
	}
	p := Process{ID: ID{PID: pid}, Command: strings.Clone(text[first+1 : last])}
	if p.Parent, err = strconv.Atoi(fields[1]); err != nil {
		return Process{}, err
	}
	p.Start, err = strconv.ParseUint(fields[19], 10, 64)
	return p, err
}

// PIDOf returns a thread's process. Most callers are first threads, and telling
// that is far cheaper than reading a status.
func PIDOf(tid int) (int, error) {
	if unix.Tgkill(tid, tid, 0) == nil {
		return tid, nil
	}
	status, err := ReadStatus(tid)
	return status.PID(), err
}

// Status is a thread's /proc status.
type Status string

// ReadStatus reads the status of a thread.
func ReadStatus(tid int) (Status, error) {
	text, err := readFile(tid, "status")
	return Status(text), err
}

// PID returns the thread's process.
func (s Status) PID() int { return int(first(numbers(string(s), "Tgid", 10))) }

// Process describes the thread's process, except for its start.
func (s Status) Process() Process {
	name, _, _ := strings.Cut(strings.TrimPrefix(string(s), "Name:\t"), "\n")
	return Process{ID: ID{PID: s.PID()}, Parent: int(first(numbers(string(s), "PPid", 10))), Command: name}
}

// HasMemory is false from early in a thread's exit, before it closes its files.
func (s Status) HasMemory() bool { return strings.Contains(string(s), "\nVmSize:") }

// IsInit reports whether it is the first process of its PID namespace.
func (s Status) IsInit() bool {
	pids := numbers(string(s), "NStgid", 10)
	return len(pids) > 0 && pids[len(pids)-1] == 1
}

// RunsAs reports whether the user may signal the process: it is the real or saved user.
func (s Status) RunsAs(uid uint32) bool {
	ids := numbers(string(s), "Uid", 10)
	return len(ids) > 2 && (ids[0] == uint64(uid) || ids[2] == uint64(uid))
}

// Real returns the real user and group.
func (s Status) Real() (uid, gid uint64) {
	return first(numbers(string(s), "Uid", 10)), first(numbers(string(s), "Gid", 10))
}

// InGroup reports whether gid is a supplementary group.
func (s Status) InGroup(gid uint32) bool {
	return slices.Contains(numbers(string(s), "Groups", 10), uint64(gid))
}

// Signals returns the signals about to be delivered: bit n-1 for signal n.
func (s Status) Signals() uint64 {
	set := func(label string) uint64 { return first(numbers(string(s), label, 16)) }
	return (set("SigPnd") | set("ShdPnd")) &^ set("SigBlk") &^ set("SigIgn")
}

// numbers returns the values on a "label:" line that is not the first.
func numbers(text, label string, base int) []uint64 {
	_, rest, _ := strings.Cut(text, "\n"+label+":")
	line, _, _ := strings.Cut(rest, "\n")
	var values []uint64
	for field := range strings.FieldsSeq(line) {
		if v, err := strconv.ParseUint(field, base, 64); err == nil {
			values = append(values, v)
		}
	}
	return values
}

func first(values []uint64) uint64 {
	if len(values) == 0 {
		return 0
	}
	return values[0]
}

// List returns the PIDs of all processes.
func List() ([]int, error) { return listNumbers("/proc") }

// Children returns those that a thread has started or adopted.
func Children(tid int) (pids []int) {
	text, _ := readFile(tid, fmt.Sprintf("task/%d/children", tid))
	for _, pid := range numbers("\n:"+text, "", 10) {
		pids = append(pids, int(pid))
	}
	return pids
}

// AllChildren returns those of all a process's threads.
func AllChildren(pid int) (pids []int) {
	tids, _ := listNumbers("/proc/" + strconv.Itoa(pid) + "/task")
	for _, tid := range tids {
		pids = append(pids, Children(tid)...)
	}
	return pids
}

// Cgroup returns a text that is the same for processes in the same cgroups.
func Cgroup(pid int) string {
	text, _ := readFile(pid, "cgroup")
	return text
}

// Namespace returns a text that is the same for processes in one PID namespace.
func Namespace(pid int) string {
	text, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/ns/pid")
	return text
}

func listNumbers(path string) ([]int, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	var values []int
	for _, name := range names {
		if v, err := strconv.Atoi(name); err == nil {
			values = append(values, v)
		}
	}
	return values, err
}

// readFile is on the path of every grant, so it spares os.ReadFile's extra calls.
func readFile(pid int, name string) (string, error) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	for buf := make([]byte, 0, 512); ; buf = slices.Grow(buf, len(buf)) {
		n, err := unix.Read(fd, buf[len(buf):cap(buf)])
		if err != nil {
			return "", err
		}
		// A short read is the end, except in a long file, which comes a page at a time.
		if buf = buf[:len(buf)+n]; n == 0 || len(buf) < min(cap(buf), 2048) {
			return string(buf), nil
		}
	}
}
