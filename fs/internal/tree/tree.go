// Package tree says what a mount's files are: their kinds, how their names are
// spelt, and their times.
package tree

import (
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
	Dir            // LOCKSPACE/DIR
	ValueDir       // LOCKSPACE/.lvb/DIR
)

// Mode returns the type and permissions.
func (k Kind) Mode() uint32 {
	switch k {
	case RootDir, SpaceDir, Dir:
		return syscall.S_IFDIR | 0o755
	case HostsDir, ValuesDir, ValueDir:
		return syscall.S_IFDIR | 0o555
	case Resource, Value:
		return syscall.S_IFREG | 0o644
	}
	return syscall.S_IFREG | 0o444
}

// Entry is a file or directory of some lockspace. The Name of a Resource, a Dir, or
// their mirror in .lvb is the path from the lockspace's top.
type Entry struct {
	Kind Kind
	Name string
}

// Fixed are in every lockspace's directory, beside its resources.
var Fixed = [...]Entry{{HostsDir, ".hosts"}, {ValuesDir, ".lvb"}, {Status, ".status"}}

// Child returns what a name stands for in a directory of a lockspace, if it exists
// and is not a directory on the disk; see AsDir.
func (e Entry) Child(name string) Entry {
	switch e.Kind {
	case HostsDir:
		return Entry{Host, name}
	case ValuesDir:
		return Entry{Value, name}
	case ValueDir:
		return Entry{Value, e.Name + "/" + name}
	case Dir:
		return Entry{Resource, e.Name + "/" + name}
	}
	for _, fixed := range Fixed {
		if fixed.Name == name {
			return fixed
		}
	}
	return Entry{Resource, name}
}

// AsDir returns a Resource or a Value as it is when a directory has its name.
func (e Entry) AsDir() Entry {
	switch e.Kind {
	case Resource:
		e.Kind = Dir
	case Value:
		e.Kind = ValueDir
	}
	return e
}

// Lists returns the directory on the disk that e shows.
func (e Entry) Lists() string {
	if e.Kind == Dir || e.Kind == ValueDir {
		return e.Name
	}
	return ""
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

// Forget drops the times of a resource or a directory, and of its mirror.
func (t *TimeTable) Forget(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, kind := range [...]Kind{Resource, Value, Dir, ValueDir} {
		delete(t.times, Entry{kind, name})
	}
}
