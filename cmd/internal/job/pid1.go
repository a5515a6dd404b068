package job

import (
	"fmt"
	"os"
	"syscall"
)

// runAsChild is Run for PID 1, which gets no lease since nobody could kill it. It
// starts the same command line again, and is a plain init to that.
func runAsChild() (status syscall.WaitStatus, err error) {
	signals := make(chan os.Signal, 16)
	catch(signals, passedOn...)
	child, err := syscall.ForkExec("/proc/self/exe", os.Args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	if err != nil {
		return 0, fmt.Errorf("starting the job: %v", err)
	}
	go func() {
		for sig := range signals {
			_ = syscall.Kill(child, sig.(syscall.Signal)) // it may have exited
		}
	}()
	for {
		if pid, err := syscall.Wait4(-1, &status, 0, nil); pid == child || err != nil && err != syscall.EINTR {
			return status, err
		}
	}
}
