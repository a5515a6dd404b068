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
	LocksDir       // LOCKSPACE/.flock
	LockFile       // LOCKSPACE/.flock/NAME
	LockDir        // LOCKSPACE/.flock/DIR
)

// IsResource reports whether it is a resource, in either tree.
func (k Kind) IsResource() bool { return k == Resource || k == LockFile }

// BelowLocks reports whether it is below .flock.
func (k Kind) BelowLocks() bool { return k == LockFile || k == LockDir }

// InLocks also holds for .flock itself.
func (k Kind) InLocks() bool { return k == LocksDir || k.BelowLocks() }

// Mode returns the type and permissions.
func (k Kind) Mode() uint32 {
	switch k {
	case RootDir, SpaceDir, Dir, LocksDir, LockDir:
		return syscall.S_IFDIR | 0o755
	case HostsDir, ValuesDir, ValueDir:
		return syscall.S_IFDIR | 0o555
	case Resource, Value, LockFile:
		return syscall.S_IFREG | 0o644
	}
	return syscall.S_IFREG | 0o444
}

// Entry is a file or directory of some lockspace. The Name of a Resource, a Dir, or
// their mirror in .lvb or .flock is the path from the lockspace's top.
type Entry struct {
	Kind Kind
	Name string
}

// Fixed are in every lockspace's directory, beside its resources.
var Fixed = [...]Entry{{LocksDir, ".flock"}, {HostsDir, ".hosts"}, {ValuesDir, ".lvb"}, {Status, ".status"}}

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
	case LocksDir:
		return Entry{LockFile, name}
	case LockDir:
		return Entry{LockFile, e.Name + "/" + name}
	}
	for _, fixed := range Fixed {
		if fixed.Name == name {
			return fixed
		}
	}
	return Entry{Resource, name}
}

// AsDir returns a Resource, or its mirror, as it is when a directory has its name.
func (e Entry) AsDir() Entry {
	switch e.Kind {
	case Resource:
		e.Kind = Dir
	case Value:
		e.Kind = ValueDir
	case LockFile:
		e.Kind = LockDir
	}
	return e
}

// Twin turns what is below .flock into what it mirrors, and back.
func (e Entry) Twin() Entry {
	switch e.Kind {
	case Resource:
		e.Kind = LockFile
	case LockFile:
		e.Kind = Resource
	case Dir:
		e.Kind = LockDir
	case LockDir:
		e.Kind = Dir
	}
	return e
}

// Lists returns the directory on the disk that e shows.
func (e Entry) Lists() string {
	if e.Kind == Dir || e.Kind == ValueDir || e.Kind == LockDir {
		return e.Name
	}
	return ""
}

// Times are those of one file.
type Times struct{ Accessed, Modified, Changed time.Time }

// TimeTable has the times of a lockspace's files. The disk has no time of day, so
// they are this mount's own, and begin when it first sees a name. Twins have the same.
type TimeTable struct {
	mu          sync.Mutex
	seen        map[Entry]int64 // in Unix nanoseconds; it is all that most files need
	times       map[Entry]Times
	permissions map[Entry]uint32
}

// Edit has change set a file's times.
func (t *TimeTable) Edit(e Entry, change func(times *Times, now time.Time)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, times := t.find(e)
	change(&times, time.Now())
	t.times[e] = times
}

// Of returns a file's times.
func (t *TimeTable) Of(e Entry) Times {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, times := t.find(e)
	return times
}

// find needs mu. It also returns the twin under which the times are kept.
func (t *TimeTable) find(e Entry) (Entry, Times) {
	if t.times == nil {
		t.times, t.seen = map[Entry]Times{}, map[Entry]int64{}
	}
	if e.Kind.BelowLocks() {
		e = e.Twin()
	}
	if times, edited := t.times[e]; edited {
		return e, times
	} else if t.seen[e] == 0 {
		t.seen[e] = time.Now().UnixNano()
	}
	seen := time.Unix(0, t.seen[e])
	return e, Times{seen, seen, seen}
}

// Touch says that a file has been modified.
func (t *TimeTable) Touch(e Entry) {
	t.Edit(e, func(times *Times, now time.Time) { times.Modified, times.Changed = now, now })
}

// Forget drops the times of a resource or a directory, and of its mirrors.
func (t *TimeTable) Forget(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, kind := range [...]Kind{Resource, Value, Dir, ValueDir, LockFile, LockDir} {
		delete(t.times, Entry{kind, name})
		delete(t.seen, Entry{kind, name})
		delete(t.permissions, Entry{kind, name})
	}
}
