package cluster

import (
	"bytes"
	"slices"
	"sync"
)

// link is one host's path to one storage. Once cut it drops all packets in
// silence, and the host's kernel keeps what it could not deliver.
type link struct {
	mu   sync.Mutex
	cut  bool
	trap *trap
}

// trap cuts a link at a chosen write, before any of its data has passed.
type trap struct {
	headers [][]byte
	spared  int           // writes that are yet to pass before it
	tail    []byte        // of the last segment, as a header can span two
	caught  chan struct{} // closed at the cut
	resent  chan struct{} // closed when the write passes after all
}

func (l *link) setCut(cut bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = cut
}

func (l *link) isCut() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cut
}

func (l *link) cutAt(headers [][]byte, after int) *trap {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trap = &trap{headers: headers, spared: after, caught: make(chan struct{}), resent: make(chan struct{})}
	return l.trap
}

func (l *link) clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut, l.trap = false, nil
}

// carries decides on a packet from the host, given its TCP data.
func (l *link) carries(data []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.cut || l.trap == nil || !l.trap.matches(data):
	case l.trap.spared > 0:
		l.trap.spared, l.trap.tail = l.trap.spared-1, nil
	case closed(l.trap.caught):
		close(l.trap.resent)
		l.trap = nil
	default:
		l.cut = true
		close(l.trap.caught)
	}
	return !l.cut
}

func (t *trap) matches(data []byte) bool {
	stream := slices.Concat(t.tail, data)
	if slices.ContainsFunc(t.headers, func(header []byte) bool { return bytes.Contains(stream, header) }) {
		return true
	}
	t.tail = stream[max(0, len(stream)-len(t.headers[0])):]
	return false
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
