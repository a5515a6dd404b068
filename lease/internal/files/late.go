package files

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"time"
)

// Late is one disk of several that could not be opened at first. It fails until it can.
type Late struct {
	set   *Set
	path  string
	group *Group
	calls limiter
	file  *File // guarded by group.mu
}

// Group is the disks of one resource. No file is in it twice, or one disk would
// count as two towards a majority.
type Group struct {
	mu    sync.Mutex
	files []*File
}

// Add reports whether f was not in the group yet.
func (g *Group) Add(f *File) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.add(f)
}

func (g *Group) add(f *File) bool {
	if slices.Contains(g.files, f) {
		return false
	}
	g.files = append(g.files, f)
	return true
}

// Late returns a disk of the group that opens path when it is used.
func (s *Set) Late(path string, g *Group) *Late {
	return &Late{set: s, path: Absolute(path), group: g}
}

// File returns the file, or nil if it has not been opened yet.
func (l *Late) File() *File {
	l.group.mu.Lock()
	defer l.group.mu.Unlock()
	return l.file
}

// Path returns where the disk is looked for.
func (l *Late) Path() string { return l.path }

// Open returns the file, opening it if need be.
func (l *Late) Open(timeout time.Duration) (*File, error) {
	if f := l.File(); f != nil {
		return f, nil
	}
	f, err := ask(&l.calls, timeout, func() (*File, error) { return l.set.getGiven(l.path) })
	if err != nil {
		return nil, err
	}
	l.group.mu.Lock()
	defer l.group.mu.Unlock()
	if l.file == nil {
		if !l.group.add(f) {
			return nil, fmt.Errorf("%s is the same file as another disk of the resource, %s", l.path, f.Path())
		}
		l.file = f
	}
	return l.file, nil
}

func (l *Late) Read(p []byte, off int64, timeout time.Duration) error {
	f, err := l.Open(timeout)
	if err != nil {
		return err
	}
	return f.Read(p, off, timeout)
}

func (l *Late) Write(p []byte, off int64, timeout time.Duration) error {
	f, err := l.Open(timeout)
	if err != nil {
		return err
	}
	return f.Write(p, off, timeout)
}

func (l *Late) Pending(off, length int64) bool {
	f := l.File()
	return f != nil && f.Pending(off, length)
}

func (l *Late) SectorSize() int {
	if f := l.File(); f != nil {
		return f.SectorSize()
	}
	return 512
}

func (l *Late) Capacity() int64 {
	if f := l.File(); f != nil {
		return f.Capacity()
	}
	return math.MaxInt64
}
