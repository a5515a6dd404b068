package job

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// startHook runs a line of the user's, if any. Its arguments are never parsed as
// shell text. The channel is closed when its process group has ended or been killed.
func startHook(line string, args, env []string, killAt time.Time) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if line == "" {
			return
		}
		if err := runHook(line, args, env, killAt); err != nil {
			fmt.Fprintln(os.Stderr, "leasefs: --on-lost:", err)
		}
	}()
	return done
}

func runHook(line string, args, env []string, killAt time.Time) error {
	if late := time.Since(killAt); late > 0 {
		return fmt.Errorf("not run, since its time ended %v ago", late.Round(time.Millisecond))
	}
	cmd := exec.Command("/bin/sh", append([]string{"-c", line, "on-lost"}, args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = env, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	// This keeps the limit even if we are killed, and cannot hit a reused ID.
	group := -cmd.Process.Pid
	kill, err := newKillOnExit(group, -1)
	if err != nil {
		defer time.AfterFunc(time.Until(killAt), func() { _ = unix.Kill(group, unix.SIGKILL) }).Stop()
		return cmd.Wait()
	}
	defer kill.now()
	result := make(chan error, 1)
	go func() { result <- cmd.Wait() }()
	for ; time.Now().Before(killAt); time.Sleep(stopPoll) {
		if unix.Kill(group, 0) == unix.ESRCH {
			return <-result
		}
	}
	select {
	case err := <-result:
		return err
	default:
		return errors.New("killed, since half the fence timeout has passed")
	}
}
