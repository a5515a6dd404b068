// Package daemon makes a service of a process: the background, its PID file, its
// processors, and what systemd is told.
//
// To go into the background, the command runs again as a child in its own session.
// The parent returns when the child is ready, or with the child's failure.
package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
)

const (
	childVariable = "LEASEFS_IN_BACKGROUND"
	readyFD       = 3
)

// InBackground reports whether this process is the child.
func InBackground() bool { return os.Getenv(childVariable) != "" }

// StopSignals are the signals that end a daemon. Under nohup, SIGHUP is not one.
func StopSignals() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) {
		return []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	}
	return []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}
}

// Start runs the child, and returns 0 once it is ready or else its exit status.
// Until then the child shares our output, and gets our interrupts.
func Start() (int, error) {
	// A descriptor that we inherited may be a lock, which the daemon would keep for ever.
	inherited, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range inherited {
		if fd, _ := strconv.Atoi(entry.Name()); fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
	ready, theirs, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer ready.Close()
	child := &exec.Cmd{
		Path: "/proc/self/exe", Args: os.Args, Env: append(os.Environ(), childVariable+"=1"),
		Stdout: os.Stdout, Stderr: os.Stderr, ExtraFiles: []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, StopSignals()...)
	defer signal.Stop(signals)
	err = child.Start()
	theirs.Close()
	if err != nil {
		return 0, fmt.Errorf("starting the daemon: %w", err)
	}
	go func() { _ = child.Process.Signal(<-signals) }() // it may have exited
	if n, _ := ready.Read(make([]byte, 1)); n == 1 {
		return 0, nil
	}
	if child.Wait() != nil && child.ProcessState.ExitCode() > 0 {
		return child.ProcessState.ExitCode(), nil
	}
	return 0, fmt.Errorf("the daemon ended before it was ready: %v", child.ProcessState)
}

// Adopt is the child's first step.
func Adopt() {
	syscall.CloseOnExec(readyFD)
	os.Unsetenv(notifyVariable)                               // this is not the process that the service manager started
	_ = os.WriteFile("/proc/self/comm", []byte("leasefs"), 0) // ps would say "exe"
}

// Ready lets the parent return. The child's output goes to the file from then
// on, or with nil nowhere. In the foreground it does nothing.
func Ready(output *os.File) error {
	if !InBackground() {
		return nil
	}
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	fd := int(cmp.Or(output, null).Fd())
	if err := errors.Join(os.Chdir("/"), unix.Dup3(fd, syscall.Stdout, 0), unix.Dup3(fd, syscall.Stderr, 0)); err != nil {
		return err
	}
	_, _ = unix.Write(readyFD, []byte{1}) // the parent may have been killed
	return unix.Close(readyFD)
}

// AwaitExit reports whether a process that is not our child exits within the timeout.
func AwaitExit(pid int, timeout time.Duration) bool {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return true
	}
	defer unix.Close(pidfd)
	for until := time.Now().Add(timeout); ; {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(max(0, time.Until(until).Milliseconds())))
		if err != unix.EINTR {
			return n > 0
		}
	}
}

const notifyVariable = "NOTIFY_SOCKET"

// NotifyReady lets the services that need this one start.
func NotifyReady(status string) error {
	if _, err := systemd.SdNotify(false, systemd.SdNotifyReady+"\n"+statusLine(status)); err != nil {
		return fmt.Errorf("telling the service manager at %s=%s: %w", notifyVariable, os.Getenv(notifyVariable), err)
	}
	return nil
}

// NotifyStatus says what is being waited for. Like NotifyStopping it is only for show, so it does not fail.
func NotifyStatus(status string) { _, _ = systemd.SdNotify(false, statusLine(status)) }

// NotifyStopping says that the service is on its way out.
func NotifyStopping(status string) {
	_, _ = systemd.SdNotify(false, systemd.SdNotifyStopping+"\n"+statusLine(status))
}

func statusLine(status string) string {
	return "STATUS=" + strings.ToValidUTF8(strings.ReplaceAll(status, "\n", " "), "?") + "\n"
}
