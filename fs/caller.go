package fs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/fuseconn"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/fs/internal/restart"
	"golang.org/x/sys/unix"
)

// caller is the thread behind a request.
type caller struct {
	proc.Process
	fuse.Owner
	tid int
}

func callerOf(in *fuse.InHeader) (c caller, err error) {
	if in.Pid == 0 {
		return c, errors.New("the caller is outside the daemon's PID namespace, so it could not be stopped if the lease were lost")
	}
	c.Owner, c.tid = in.Owner, int(in.Pid)
	pid, err := proc.PIDOf(c.tid)
	if err == nil {
		c.Process, err = proc.Read(pid)
	}
	if err != nil {
		return c, fmt.Errorf("the caller, thread %d, cannot be seen in /proc: %w", c.tid, err)
	}
	return c, nil
}

// mayWrite is the check that the kernel makes for an open, but not for flock.
func (f *fileSystem) mayWrite(c caller) bool {
	if c.Uid == 0 || c.Uid == f.owner.Uid || f.grouped && c.Gid == f.owner.Gid {
		return true
	}
	status, err := proc.ReadStatus(c.tid)
	return f.grouped && err == nil && status.InGroup(f.owner.Gid)
}

const (
	// harmless signals should not fail an open: few programs retry one.
	harmless = 1<<(unix.SIGCHLD-1) | 1<<(unix.SIGWINCH-1) | 1<<(unix.SIGURG-1) | 1<<(unix.SIGCONT-1)
	// stopping signals must end the request to take effect, but not the call.
	stopping = 1<<(unix.SIGSTOP-1) | 1<<(unix.SIGTSTP-1) | 1<<(unix.SIGTTIN-1) | 1<<(unix.SIGTTOU-1)
	// signalPoll is needed because the kernel tells only of a request's first signal.
	signalPoll = 50 * time.Millisecond
)

// untilRealSignal returns the request's context, except that it outlasts
// harmless signals. Its cancel must come before the reply, and has a call that
// job control interrupted made again.
func (f *fileSystem) untilRealSignal(in *fuse.InHeader) (context.Context, func()) {
	request, tid := f.conn.Request(in).Context, int(in.Pid)
	ctx, cancel := context.WithCancelCause(context.Background())
	stop := context.AfterFunc(request, func() {
		cause := context.Cause(request)
		for cause == fuseconn.ErrInterrupted && ctx.Err() == nil && onlyHarmlessSignals(tid) {
			select {
			case <-time.After(signalPoll):
			case <-ctx.Done():
			case <-f.conn.Done():
				cause = fuseconn.ErrClosed
			}
		}
		cancel(cause)
	})
	return ctx, func() {
		stop()
		if cancel(nil); context.Cause(ctx) == fuseconn.ErrInterrupted && onlyStopping(tid) && !isOurChild(in) {
			restart.Call(tid)
		}
	}
}

// onlyStopping also holds with no signal to be seen: another thread has taken the
// stop, SIGCONT has undone it, or the cgroup is being frozen.
func onlyStopping(tid int) bool {
	status, err := proc.ReadStatus(tid)
	return err == nil && status.Signals()&^(harmless|stopping) == 0
}

// isOurChild can hold in a program that embeds the mount, whose own waits tracing would upset.
func isOurChild(in *fuse.InHeader) bool {
	c, _ := callerOf(in)
	return c.Parent == os.Getpid()
}

func onlyHarmlessSignals(tid int) bool {
	status, err := proc.ReadStatus(tid)
	pending := status.Signals()
	return err == nil && pending != 0 && pending&^harmless == 0
}
