package dirlock

import (
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller/restart"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// The looks for waiters grow rarer, since each holds up all of the machine's file locks for a moment.
const firstLook, rarestLook = 100 * time.Millisecond, 10 * time.Second

// refuseWaiters fails the calls that would wait for ever for a directory's lock.
func (l *Locks) refuseWaiters(refused func(path string, pid int)) {
	var told map[int]bool // one that may not be traced waits on
	for pause := firstLook; l.ctx.Err() == nil; {
		select {
		case <-l.opened:
			pause = firstLook
			time.Sleep(pause)
		case <-time.After(pause):
			pause = min(2*pause, rarestLook)
		case <-l.ctx.Done():
		}
		paths, waiting := l.paths(), map[int]bool{}
		if len(paths) == 0 {
			continue
		}
		for inode, pids := range proc.Waiters(l.device) {
			path, ours := paths[inode]
			for i := 0; ours && i < len(pids); i++ {
				if waiting[pids[i]] = true; !told[pids[i]] {
					refused(path, pids[i])
				}
				l.failWaits(pids[i], inode)
			}
		}
		told = waiting
	}
}

// paths returns those of the directories that are open, by inode.
func (l *Locks) paths() map[uint64]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	paths := map[uint64]string{}
	for inode, k := range l.held {
		paths[inode] = k.path
	}
	return paths
}

func (l *Locks) failWaits(pid int, inode uint64) {
	for _, tid := range proc.Threads(pid) {
		restart.Fail(tid, unix.SYS_FLOCK, unix.ENOLCK, func(fd uint64) bool { return proc.IsOpenAs(tid, int(fd), l.device, inode) })
	}
}
