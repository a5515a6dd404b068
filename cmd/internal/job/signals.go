package job

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// passedOn are the signals that go on to the command.
var passedOn = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM}

// ends reports whether a signal asks the whole job to end.
func ends(sig os.Signal) bool { return sig == syscall.SIGTERM || sig == syscall.SIGINT }

// catch leaves alone what nohup or a shell has ignored, so that the command inherits that.
func catch(c chan<- os.Signal, signals ...os.Signal) {
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
}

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
