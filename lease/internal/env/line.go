package env

import (
	"slices"
	"sync"
)

// Closed reports, without waiting, whether c has been closed.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Line is a lock that may be held across I/O. It serves in order of arrival.
type Line struct {
	mu     sync.Mutex
	places []chan struct{}
}

// Join returns a place, which is closed when it is first.
func (l *Line) Join() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	place := make(chan struct{})
	if l.places = append(l.places, place); len(l.places) == 1 {
		close(place)
	}
	return place
}

// Leave gives up a place, whether or not it has become first. It reports whether that was the last.
func (l *Line) Leave(place <-chan struct{}) (empty bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.places, func(p chan struct{}) bool { return p == place })
	if l.places = slices.Delete(l.places, i, i+1); i == 0 && len(l.places) > 0 {
		close(l.places[0])
	}
	return len(l.places) == 0
}

// Do runs fn when its turn has come.
func (l *Line) Do(e Env, fn func() error) error {
	place := l.Join()
	defer l.Leave(place)
	if !Closed(place) {
		e.Wait(Forever, place)
	}
	return fn()
}
