package job

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// The names have neither "leasefs" nor the command in them, so that a pkill
	// of either leaves the helpers to do their job.
	backstopName   = "lease-backstop"
	supervisorName = "lease-keeper"

	inheritedFormat = "lease=%d,link=%d,note=%d,group=%d"

	// firstFD is above the descriptors that shell scripts name.
	firstFD = 100
)

// inherited is what the helpers are started with.
type inherited struct {
	lease, link, note int // descriptors; the last may be -1
	group             int // the job's process group, or 0 for a new one
}

// inheritable returns a copy of a descriptor for a child. It takes a free number,
// so the command gets all those that we were given.
func inheritable(fd int) (int, error) {
	high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD, firstFD)
	if err != nil {
		return unix.Dup(fd)
	}
	return high, nil
}

func (inh inherited) start(name string, group int, env []string) (pid int, err error) {
	return syscall.ForkExec("/proc/self/exe", []string{name, fmt.Sprintf(inheritedFormat, inh.lease, inh.link, inh.note, inh.group)},
		&syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true, Pgid: group}})
}

// IsHelper reports whether this process was started by Run, and must call RunHelper.
func IsHelper(args []string) bool { return len(args) == 2 && IsHelperName(args[0]) }

// RunHelper is a helper's whole life.
func RunHelper(args []string) error {
	var inh inherited
	if _, err := fmt.Sscanf(args[1], inheritedFormat, &inh.lease, &inh.link, &inh.note, &inh.group); err != nil {
		return fmt.Errorf("%s is only for leasefs run to start: %w", args[0], err)
	}
	_ = os.WriteFile("/proc/self/comm", []byte(args[0]), 0) // only for ps
	signals := make(chan os.Signal, 16)
	catch(signals, passedOn...)
	catch(make(chan os.Signal, 1), syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGABRT)
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot adopt the job's orphans: %w", err)
	}
	if args[0] == supervisorName {
		return inh.supervise(signals)
	}
	return inh.backstop()
}

// backstop has a process group to itself, so no signal to the job's reaches it.
func (inh inherited) backstop() error {
	supervisor, err := inh.start(supervisorName, inh.group, os.Environ())
	if err != nil {
		return fmt.Errorf("starting %s: %w", supervisorName, err)
	}
	await(supervisor)
	for reap(func(int, syscall.WaitStatus) {}) {
		signalAll(descendants(processes()), syscall.SIGKILL)
		time.Sleep(stopPoll)
	}
	return nil
}

// IsHelperName reports whether a process of that name only holds a lease for a job.
func IsHelperName(command string) bool { return command == backstopName || command == supervisorName }
