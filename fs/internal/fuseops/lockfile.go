package fuseops

import (
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/session"
	"github.com/leasefs/leasefs/fs/internal/tree"
)

// The kernel caches nothing below .flock: lock libraries act on whether a name exists,
// on its size and on its time.

// lockAttr adds what the lease has to say. It cannot fail, since every open asks first.
func (f *FS) lockAttr(in *fuse.InHeader, n node) fuse.Attr {
	a := f.attr(n)
	if f.dirLocks.IsOurs(int(in.Pid)) {
		return a // it must not wait for one lockspace's storage
	}
	file, err := n.space.LockFile(n.Name, n.editions, threadOf(in))
	if err == nil && n.Kind == tree.LockFile {
		a.Size = uint64(len(file.Note))
		f.nodes.setSize(n.id, a.Size)
	}
	if err != nil || file.Elsewhere {
		file.Modified = time.Now() // or a live lock could be broken as stale
	}
	if !file.Modified.IsZero() {
		a.SetTimes(nil, &file.Modified, &file.Modified)
	}
	return a
}

// mayChange is the kernel's check of write permission, which chmod can widen in .flock.
func (f *FS) mayChange(in *fuse.InHeader, p place) bool {
	return !p.Kind.InLocks() || f.owner.LetsWrite(threadOf(in))
}

// setLockAttr sees to what SETATTR does only in .flock.
func (f *FS) setLockAttr(in *fuse.SetAttrIn, n node) error {
	uid, newUser := in.GetUID()
	gid, newGroup := in.GetGID()
	switch {
	case newUser && uid != f.owner.UID, newGroup && gid != f.owner.GID:
		return refusal(syscall.EPERM)
	case !f.mayChange(&in.InHeader, n.place):
		return errNoAccess
	}
	if permissions, ok := in.GetMode(); ok {
		n.space.Times.Chmod(n.Entry, permissions)
	}
	at, ok := in.GetMTime()
	if !ok || in.Valid&fuse.FATTR_SIZE != 0 || !n.Kind.BelowLocks() {
		return nil
	}
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()
	ctx, cancel = session.LimitIndexWait(ctx) // the kernel has the inode locked
	defer cancel()
	return n.space.SetModified(ctx, n.Name, at)
}

// lockHistory tells a descriptor that has just unlocked. Programs often flush their buffers
// only after that. Such a write is dropped, as it would have been with the note a moment earlier.
type lockHistory struct{ locked, ended atomic.Bool }

func (l *lockHistory) record(unlock bool, err error) {
	if l.ended.Store(unlock && err == nil && l.locked.Load()); !unlock {
		l.locked.Store(err == nil || l.locked.Load())
	}
}

func (l *lockHistory) unlocked() bool { return l.ended.Load() }

// note returns the one that a caller may change through a node, and perhaps a file.
func (n node) note(in *fuse.InHeader, file *session.File) session.Note {
	if n.Kind == tree.LockFile {
		return n.space.NoteFor(n.Name, file, threadOf(in))
	} else if file != nil {
		return file.Note()
	}
	return session.Note{}
}

// truncateOnOpen is O_TRUNC in .flock. In the main tree a new lease has no note.
func (n node) truncateOnOpen(in *fuse.InHeader, flags uint32) error {
	if n.Kind != tree.LockFile || flags&syscall.O_TRUNC == 0 {
		return nil
	}
	return n.note(in, nil).Truncate(0)
}
