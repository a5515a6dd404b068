package files

import (
	"sync"
)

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
