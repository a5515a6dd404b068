package dirlock

import (
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller/restart"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// The looks for waiters grow rarer, since each holds up all of the machine's file locks for a moment.
const firstLook, rarestLook = 100 * time.Millisecond, 10 * time.Second

// refuseWaiters fails the calls that would wait for ever for a directory's lock, until that is given up.
func (l *Locks) refuseWaiters(inode uint64, path string, removed <-chan struct{}) {
	var logged map[int]bool // one that may not be traced waits on
	for pause := firstLook; ; pause = min(2*pause, rarestLook) {
		select {
		case <-time.After(pause):
		case <-removed:
			return
		case <-l.ctx.Done():
			return
		}
		waiting := map[int]bool{}
		for _, pid := range proc.Waiters(l.device, inode) {
			if waiting[pid] = true; !logged[pid] {
				l.refused(path, pid)
			}
			for _, tid := range proc.Threads(pid) {
				restart.Fail(tid, unix.SYS_FLOCK, unix.ENOLCK, func(fd uint64) bool { return proc.IsOpenAs(tid, int(fd), l.device, inode) })
			}
		}
		logged = waiting
	}
}
