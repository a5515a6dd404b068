package cluster

import "sync"

// barrier lets a case's scenes meet. Those that have ended are not waited for.
type barrier struct {
	mu      sync.Mutex
	parties int
	round   *round
}

type round struct {
	arrived int
	action  func() error
	err     error
	done    chan struct{}
}

// meet waits for all parties, runs the action of one of them, and returns its error to all.
func (b *barrier) meet(action func() error) error {
	b.mu.Lock()
	if b.round == nil {
		b.round = &round{action: action, done: make(chan struct{})}
	}
	r := b.round
	r.arrived++
	b.finishIfAllHere()
	b.mu.Unlock()
	<-r.done
	return r.err
}

func (b *barrier) leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.parties--
	b.finishIfAllHere()
}

func (b *barrier) finishIfAllHere() {
	if r := b.round; r != nil && r.arrived == b.parties {
		b.round, r.err = nil, r.action()
		close(r.done)
	}
}
