package files

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/blockio"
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
func ask[V any](l *limiter, timeout time.Duration, call func() (V, error)) (none V, err error) {
	if l.stuck.Load() >= maxStuck {
		return none, blockio.ErrPending
	}
	var answer struct {
		value V
		err   error
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		answer.value, answer.err = call()
	}()
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-done:
		return answer.value, answer.err
	case <-timer.C:
	}
	l.stuck.Add(1)
	go func() {
		<-done
		l.stuck.Add(-1)
	}()
	return none, fmt.Errorf("%w (%v)", blockio.ErrTimeout, timeout)
}

// Repeater runs a job for callers that need a fresh result, one run at a time.
// All who ask during one run share the next.
type Repeater struct {
	mu      sync.Mutex
	running bool
	next    chan struct{}
}

// Start returns a channel that is closed when a run that began after the call has ended.
func (r *Repeater) Start(job func()) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = make(chan struct{})
	}
	if !r.running {
		r.running = true
		go func() {
			for done := r.take(); done != nil; done = r.take() {
				job()
				close(done)
			}
		}()
	}
	return r.next
}

func (r *Repeater) take() (done chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	done, r.next = r.next, nil
	r.running = done != nil
	return done
}
