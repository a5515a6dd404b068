package env

import "sync"

// Bell wakes one task, any number of times.
type Bell struct {
	mu sync.Mutex
	c  chan struct{}
}

func (b *Bell) channel() chan struct{} {
	if b.c == nil {
		b.c = make(chan struct{})
	}
	return b.c
}

// C returns a channel that is closed from the next Ring until it is taken.
func (b *Bell) C() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.channel()
}

// Ring wakes the task.
func (b *Bell) Ring() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !Closed(b.channel()) {
		close(b.c)
	}
}

// Take reports whether the bell has rung since the last Take.
func (b *Bell) Take() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	rung := Closed(b.c)
	if rung {
		b.c = nil
	}
	return rung
}
