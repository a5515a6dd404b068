package files

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
)

// maxStuck bounds the threads that one hung path can pin.
const maxStuck = 8

// limiter gives deadlines to calls that a hung server would block for ever.
type limiter struct {
	stuck atomic.Int32
}

func (l *limiter) run(timeout time.Duration, call func() error) error {
	_, err := ask(l, timeout, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// ask returns what call does, or a timeout. The call may still take effect then.
func ask[V any](l *limiter, timeout time.Duration, call func() (V, error)) (V, error) {
	return begin(l, timeout, call)()
}

// begin is ask in two steps. The function that it returns must be called, once.
func begin[V any](l *limiter, timeout time.Duration, call func() (V, error)) func() (V, error) {
	if l.stuck.Load() >= maxStuck {
		return func() (none V, err error) { return none, blockio.ErrPending }
	}
	var answer struct {
		value V
		err   error
	}
	done, deadline := make(chan struct{}), time.Now().Add(timeout)
	go func() {
		defer close(done)
		answer.value, answer.err = call()
	}()
	return func() (none V, err error) {
		if closedBy(done, deadline) {
			return answer.value, answer.err
		}
		l.stuck.Add(1)
		go func() {
			<-done
			l.stuck.Add(-1)
		}()
		return none, fmt.Errorf("%w (%v)", blockio.ErrTimeout, timeout)
	}
}

func closedBy(c <-chan struct{}, deadline time.Time) bool {
	if env.Closed(c) {
		return true
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-c:
		return true
	case <-timer.C:
		return false
	}
}
