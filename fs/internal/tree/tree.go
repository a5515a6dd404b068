// Package tree says what a mount's files are: their kinds, how their names are
// spelt, and their times.
package tree

import (
	"maps"
	"sync"
	"syscall"
	"time"
)

// Kind is what a file or directory stands for.
type Kind int

const (
	RootDir   Kind = iota
	SpaceDir       // LOCKSPACE
	Resource       // LOCKSPACE/NAME
	Status         // LOCKSPACE/.status
	HostsDir       // LOCKSPACE/.hosts
	Host           // LOCKSPACE/.hosts/ID
	ValuesDir      // LOCKSPACE/.lvb
	Value          // LOCKSPACE/.lvb/NAME
)

// Mode returns the type and permissions.
func (k Kind) Mode() uint32 {
	switch k {
	case RootDir, SpaceDir:
		return syscall.S_IFDIR | 0o755
	case HostsDir, ValuesDir:
		return syscall.S_IFDIR | 0o555
	case Resource, Value:
		return syscall.S_IFREG | 0o644
	}
	return syscall.S_IFREG | 0o444
}

// Entry is a file or directory of some lockspace.
type Entry struct {
	Kind Kind
	Name string
}

// Fixed are in every lockspace's directory, beside its resources.
var Fixed = [...]Entry{{HostsDir, ".hosts"}, {ValuesDir, ".lvb"}, {Status, ".status"}}

// Child returns what a name stands for in a directory of a lockspace, if it exists.
func (k Kind) Child(name string) Entry {
	switch k {
	case HostsDir:
		return Entry{Host, name}
	case ValuesDir:
		return Entry{Value, name}
	}
	for _, e := range Fixed {
		if e.Name == name {
			return e
		}
	}
	return Entry{Resource, name}
}

// Times are those of one file.
type Times struct{ Accessed, Modified, Changed time.Time }

// TimeTable has the times of a lockspace's files. The disk has no time of day, so
// they are this mount's own, and begin when it first sees a name.
type TimeTable struct {
	mu    sync.Mutex
	times map[Entry]Times
}

// Edit returns a file's times, after change has been at them.
func (t *TimeTable) Edit(e Entry, change func(times *Times, now time.Time)) Times {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.times == nil {
		t.times = map[Entry]Times{}
	}
	now := time.Now()
	times, seen := t.times[e]
	if !seen {
		times = Times{now, now, now}
	}
	change(&times, now)
	t.times[e] = times
	return times
}

// Of returns a file's times.
func (t *TimeTable) Of(e Entry) Times { return t.Edit(e, func(*Times, time.Time) {}) }

// Touch says that a file has been modified.
func (t *TimeTable) Touch(e Entry) {
	t.Edit(e, func(times *Times, now time.Time) { times.Modified, times.Changed = now, now })
}

// Forget drops the times of a resource and of its value.
func (t *TimeTable) Forget(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.times, Entry{Resource, name})
	delete(t.times, Entry{Value, name})
}

// KeepOnly forgets the resources that are not listed.
func (t *TimeTable) KeepOnly(listed func(name string) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.times, func(e Entry, _ Times) bool { return (e.Kind == Resource || e.Kind == Value) && !listed(e.Name) })
}
