package fcntl

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/lists"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// A process's locks on a file end when it closes any descriptor of that, but the kernel
// tells only of a description's last close. The others have to be looked for.
const (
	// closePoll is how often a process's descriptors are looked at while it has a lock.
	closePoll = 100 * time.Millisecond
	// closePatience limits a call's wait for such a look, which hangs while the process is stuck in exec.
	closePatience = time.Second
)

// watched returns the descriptors whose close would end a lock on a name, and whose they are.
func (t *Table) watched(name string) (all map[*proc.Kept]*owner) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, o := range t.byName[name] {
		for _, l := range o.locks {
			if l.kept == nil {
				continue
			} else if all == nil {
				all = map[*proc.Kept]*owner{}
			}
			all[l.kept] = o
		}
	}
	return all
}

// dropLocks needs mu. It ends an owner's locks on each file that it has closed, and with the last of them the owner.
func (t *Table) dropLocks(o *owner, closed func(*fileLocks) bool) {
	for id, l := range o.locks {
		if !closed(l) {
			continue
		} else if delete(o.locks, id); len(o.locks) == 0 {
			t.end(o)
		}
	}
}

// addCloser is for a new description, whose last close will prove that its opener has closed it.
func (t *Table) addCloser(f *File, by caller.Thread) {
	for kept, o := range t.watched(f.name) {
		if o.inode == f.inode && kept.SharedWith(by.TID) {
			t.mu.Lock()
			for id, l := range o.locks {
				if l.kept == kept && f.identity.reaches(id) {
					l.closers = append(l.closers, f)
				}
			}
			t.mu.Unlock()
		}
	}
}

// Close is a description's last close. It does not block, and leaves the description's Taker to the caller.
func (f *File) Close() {
	t := f.table
	t.mu.Lock()
	defer t.mu.Unlock()
	lists.Remove(t.open, f.inode, f)
	for _, o := range slices.Clone(t.byName[f.name]) {
		if o.borrowed == f {
			t.end(o)
			continue
		}
		t.dropLocks(o, func(l *fileLocks) bool { return slices.Contains(l.closers, f) })
		select {
		case o.poke <- struct{}{}:
		default:
		}
	}
}

// NoticeCloses keeps a call from meeting the lock of a process that closed the file before it.
func (t *Table) NoticeCloses(name string) {
	watched := t.watched(name)
	if watched == nil {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for kept, o := range watched {
			t.dropIfClosed(o, kept)
		}
	}()
	select {
	case <-done:
	case <-time.After(closePatience):
	}
}

func (t *Table) dropIfClosed(o *owner, kept *proc.Kept) {
	if kept.AnyClosed() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.dropLocks(o, func(l *fileLocks) bool { return l.kept == kept })
	}
}

// watch looks for a close by a process, for as long as that has a lock.
func (t *Table) watch(o *owner) {
	for tick := time.Tick(closePoll); ; {
		select {
		case <-tick:
		case <-o.poke:
		case <-o.ended:
			return
		case <-t.connection.Done():
			return
		}
		var all []*proc.Kept
		t.mu.Lock()
		for _, l := range o.locks {
			all = append(all, l.kept)
		}
		t.mu.Unlock()
		for _, kept := range all {
			t.dropIfClosed(o, kept)
		}
	}
}

// Owners returns the processes on this mount that have locks of their own on a
// resource. No descriptor shows those.
func (t *Table) Owners(name string) (processes []*proc.Process) {
	for _, o := range t.watched(name) {
		processes = append(processes, &o.process)
	}
	slices.SortFunc(processes, func(a, b *proc.Process) int { return a.PID - b.PID })
	return slices.Compact(processes)
}
