package caller

import (
	"context"
	"errors"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller/restart"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// ErrInterrupted is the cause with which a signal ends a request's context.
var ErrInterrupted = errors.New("the caller got a signal")

const (
	// harmless signals should not fail an open: few programs retry one.
	harmless = 1<<(unix.SIGCHLD-1) | 1<<(unix.SIGWINCH-1) | 1<<(unix.SIGURG-1) | 1<<(unix.SIGCONT-1)
	// stopping signals must end the request to take effect, but not the call.
	stopping = 1<<(unix.SIGSTOP-1) | 1<<(unix.SIGTSTP-1) | 1<<(unix.SIGTTIN-1) | 1<<(unix.SIGTTOU-1)
	// signalPoll is needed because the kernel tells only of a request's first signal.
	signalPoll = 50 * time.Millisecond
)

// UntilRealSignal returns the request's context, except that it outlasts harmless
// signals for as long as the connection does. Its cancel must come before the reply,
// and has a call that job control interrupted made again.
func (t Thread) UntilRealSignal(request, connection context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	stop := context.AfterFunc(request, func() {
		cause := context.Cause(request)
		for cause == ErrInterrupted && ctx.Err() == nil && t.onlyHarmlessSignals() {
			select {
			case <-time.After(signalPoll):
			case <-ctx.Done():
			case <-connection.Done():
				cause = context.Cause(connection)
			}
		}
		cancel(cause)
	})
	return ctx, func() {
		stop()
		if cancel(nil); context.Cause(ctx) == ErrInterrupted && t.onlyStopping() {
			restart.Call(t.TID)
		}
	}
}

func (t Thread) onlyHarmlessSignals() bool {
	status, err := proc.ReadStatus(t.TID)
	pending := status.Signals()
	return err == nil && pending != 0 && pending&^harmless == 0
}

// onlyStopping also holds with no signal to be seen: another thread has taken the
// stop, SIGCONT has undone it, or the cgroup is being frozen.
func (t Thread) onlyStopping() bool {
	status, err := proc.ReadStatus(t.TID)
	return err == nil && status.Signals()&^(harmless|stopping) == 0
}
