package fs

import (
	"maps"
	"sync"
	"time"
)

// timeGrain is as coarse as a kernel's own file times. It spares a lease that is
// taken over and over a GETATTR each time.
const timeGrain = 10 * time.Millisecond

type fileTimes struct{ accessed, modified, changed time.Time }

type timeKey struct {
	kind kind
	name string
}

// timeTable has the times of a lockspace's files. The disk has no time of day, so
// they are this mount's own, and begin when it first sees a name.
type timeTable struct {
	mu    sync.Mutex
	times map[timeKey]fileTimes
}

// edit returns a file's times, after change has been at them.
func (t *timeTable) edit(p place, change func(times *fileTimes, now time.Time)) fileTimes {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.times == nil {
		t.times = map[timeKey]fileTimes{}
	}
	key, now := timeKey{p.kind, p.name}, time.Now()
	times, seen := t.times[key]
	if !seen {
		times = fileTimes{now, now, now}
	}
	change(&times, now)
	t.times[key] = times
	return times
}

// forget drops the times of a resource and of its value.
func (t *timeTable) forget(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.times, timeKey{resourceFile, name})
	delete(t.times, timeKey{valueFile, name})
}

// keepOnly forgets the resources that are not listed.
func (t *timeTable) keepOnly(listed func(name string) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.times, func(key timeKey, _ fileTimes) bool {
		return (key.kind == resourceFile || key.kind == valueFile) && !listed(key.name)
	})
}

func (f *fileSystem) timesOf(p place) fileTimes {
	if p.kind == rootDir {
		return fileTimes{f.mounted, f.mounted, f.mounted}
	}
	return p.space.known.times.edit(p, func(*fileTimes, time.Time) {})
}

// touch is for a change after which the kernel asks for the times again.
func (p place) touch() {
	p.space.known.times.edit(p, func(t *fileTimes, now time.Time) { t.modified, t.changed = now, now })
}

func (s *space) touchDir() { place{spaceDir, s, s.name}.touch() }

// touchUnseen is touch for a grant or a creation of which the kernel knows nothing.
func (f *fileSystem) touchUnseen(n node) {
	n.touch()
	f.conn.InvalidateAttr(n.id)
}

// touchIfGranted takes the result of a call that was to give the handle a lease, and returns it.
func (f *fileSystem) touchIfGranted(h *handle, err error) error {
	if err == nil && time.Since(f.timesOf(h.node.place).modified).Abs() >= timeGrain {
		f.touchUnseen(h.node)
	}
	return err
}
