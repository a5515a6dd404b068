package session

import (
	"slices"

	"github.com/leasefs/leasefs/fs/internal/proc"
)

// identity tells apart the files that a program may see under one name, which all have one inode here.
type identity struct {
	removals uint64
	apart    *File
}

func (f *File) identity() identity {
	if f.apart {
		return identity{apart: f}
	}
	return identity{removals: f.Removals}
}

// fileLocks is what an owner has locked of one file.
type fileLocks struct {
	ranges  ranges  // never none
	through []*File // the descriptions that have locked them
	// What shows a close by the process, as of its latest lock. An earlier close must not
	// count: it may have gone unseen, and the process has been told since that it holds.
	kept    *proc.Kept
	closers []*File // its lock came through the first, and it has opened the others since
}

// lockedThrough returns what an owner has of a file after a lock through a description.
func (t *ownerTable) lockedThrough(o *owner, f *File, now ranges) *fileLocks {
	t.mu.Lock()
	defer t.mu.Unlock()
	next := &fileLocks{ranges: now, through: []*File{f}}
	if l := o.locks[f.identity()]; l != nil {
		for _, other := range l.through {
			if other != f && slices.Contains(t.open[f.Inode], other) {
				next.through = append(next.through, other)
			}
		}
	}
	return next
}

// SetEra is for a file that its open has made, and so had no look at.
func (f *File) SetEra(era uint64) {
	f.space.owners.mu.Lock()
	defer f.space.owners.mu.Unlock()
	f.Era = era
}

// endedBy needs the table's lock. It reports whether a close or unlock of a description counts.
// One from an earlier era may be of a file that another host has removed, unless it has locked too.
func (l *fileLocks) endedBy(f *File) bool {
	return slices.Contains(l.through, f) ||
		f.identity() == l.through[0].identity() && !slices.ContainsFunc(l.through, func(locker *File) bool { return f.Era < locker.Era })
}

// endedByAll reports whether the close of any description that is open would count.
func (t *ownerTable) endedByAll(l *fileLocks) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !slices.ContainsFunc(t.open[l.through[0].Inode], func(f *File) bool { return !l.endedBy(f) })
}

// keep notes the descriptors whose close ends the locks. /proc does not tell which description each is of.
func (t *ownerTable) keep(l *fileLocks, pid, tid int) {
	f := l.through[0]
	all := t.endedByAll(l) // before and after, since other threads open and close
	l.kept, l.closers = proc.Keep(pid, tid, f.Name, f.space.mount.Device, f.Inode), []*File{f}
	if !all || !t.endedByAll(l) {
		l.kept.OnlyInCall()
	}
}
