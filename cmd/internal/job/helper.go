package job

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// IsHelper reports whether this process was started by Run, and must call RunHelper.
func IsHelper(args []string) bool { return len(args) == 2 && IsHelperName(args[0]) }

// RunHelper is a helper's whole life.
func RunHelper(args []string) error {
	var inh inherited
	if _, err := fmt.Sscanf(args[1], inheritedFormat, &inh.lease, &inh.link, &inh.group); err != nil {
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
