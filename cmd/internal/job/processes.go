package job

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/lease"
	"golang.org/x/sys/unix"
)

const stopPoll = 20 * time.Millisecond

type process struct {
	pid, parent, group int
	start              uint64 // tells it from a later one with the same ID
}

func readProcess(pid int) (process, bool) {
	fd, err := unix.Open(fmt.Sprintf("/proc/%d/stat", pid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return process{}, false
	}
	defer unix.Close(fd)
	var buf [1024]byte
	n, _ := unix.Read(fd, buf[:])
	stat := buf[:max(n, 0)]
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]) // the name may hold anything
	if len(fields) < 20 {
		return process{}, false
	}
	parent, _ := strconv.Atoi(string(fields[1]))
	group, _ := strconv.Atoi(string(fields[2]))
	start, _ := strconv.ParseUint(string(fields[19]), 10, 64)
	return process{pid, parent, group, start}, true
}

// checkProc refuses a /proc whose numbers are not ours: the job could not be found there.
func checkProc() error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return fmt.Errorf("%w: /proc is not of this PID namespace, so the job could not be stopped; mount it, as unshare --mount-proc does", lease.ErrInvalid)
	}
	return nil
}

// processes may miss some that come and go. Only reap can say that none is left.
func processes() []process { return new(processLister).list() }

// processLister lists processes cheaply, again and again: one that is known not to be
// our descendant never becomes one, and is not read again.
type processLister struct {
	strangers map[int]process
}

func (c *processLister) list() (all []process) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	self, _ := readProcess(os.Getpid())
	strangers := make(map[int]process, len(c.strangers))
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		p, strange := c.strangers[pid]
		if !strange {
			var ok bool
			if p, ok = readProcess(pid); !ok {
				continue
			}
			_, strange = strangers[p.parent]
		}
		if all = append(all, p); pid != self.pid && (strange || p.start < self.start) {
			strangers[pid] = p
		}
	}
	c.strangers = strangers
	return all
}

// descendants returns our descendants, parents first.
func descendants(all []process) []process {
	children := map[int][]process{}
	for _, p := range all {
		children[p.parent] = append(children[p.parent], p)
	}
	found := []process{{pid: os.Getpid()}}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
		delete(children, found[i].pid)
	}
	return found[1:]
}

// signalAll passes over those that have gone, or may not be signalled.
func signalAll(targets []process, sig syscall.Signal) {
	for _, p := range targets {
		pidfd, err := unix.PidfdOpen(p.pid, 0)
		if err != nil {
			continue
		}
		if now, ok := readProcess(p.pid); ok && now.start == p.start {
			_ = unix.PidfdSendSignal(pidfd, sig, nil, 0)
		}
		unix.Close(pidfd)
	}
}

func await(child int) {
	for {
		if _, err := unix.Wait4(child, nil, 0, nil); err != unix.EINTR {
			return
		}
	}
}

// reap collects the children that have exited, and reports whether any is left.
// For a process that adopts orphans, no child means no descendant.
func reap(exited func(pid int, status syscall.WaitStatus)) bool {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil)
		if pid <= 0 {
			return err != syscall.ECHILD
		}
		exited(pid, status)
	}
}
