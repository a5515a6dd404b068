package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestLockFileHoldersAreFencedAndOthersSpared(t *testing.T) {
	t.Parallel()
	for cause, fail := range map[string]func(*handover){
		"unmount":       func(h *handover) { rig.Leasefs(h.t, "umount", "--force", h.old.Mountpoint).Want(0) },
		"daemon killed": func(h *handover) { h.old.Signal(syscall.SIGKILL) },
		"storage fails": func(h *handover) { h.path.Set(h.t, rig.Fail) },
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			rig.NeedRoot(t)
			storage := rig.Storage(t)
			rig.Run(t, "truncate", "-s", ">16M", storage)
			h := &handover{t: t, path: rig.NewFaultyPath(t, storage)}
			hosts := rig.Mounts(t, h.path.Path, storage)
			h.old, h.next = hosts[0], hosts[1]
			doomed, spared := map[string]int{}, map[string]int{}
			var heirs []*rig.Job
			var waiters []*locker
			for name, calls := range map[string][2]string{
				"flock": {"flock(f, EX)", "flock(f, UN)"},
				"fcntl": {"lockf(f, EX)", "lockf(f, UN)"},
				"ofd":   {"ofd(f, WRITE, fcntl.F_OFD_SETLKW)", "ofd(f, UNLOCK)"},
			} {
				former := newLocker(t, h.old, name).do("f = rw(path)")
				opener, waiter, parent := former.fork(), former.fork().do("f = rw(path)"), former.fork().do("f = rw(path)")
				opener.do("f = rw(path)")
				former.do(calls[0]).do(calls[1])
				sibling, holder := parent.fork(), parent.fork().do(calls[0])
				holder.do("_ = signal.signal(signal.SIGTERM, signal.SIG_IGN)")
				child := holder.fork().do("close(f)")
				between := holder.fork()
				orphan := between.fork().do("close(f)")
				between.exit()
				waiters = append(waiters, waiter.block(calls[0]))

				doomed[name+" holder"], doomed[name+" child"], doomed[name+" orphan"] = holder.pid, child.pid, orphan.pid
				spared[name+" former holder"], spared[name+" opener"], spared[name+" waiter"] = former.pid, opener.pid, waiter.pid
				sharers := doomed
				if name == "fcntl" {
					sharers = spared // the lock is not the description's
				}
				sharers[name+" parent"], sharers[name+" sibling"] = parent.pid, sibling.pid
				heirs = append(heirs, rig.Start(t, `exec flock "$1" sh -c 'for p; do grep -s "^State:.[^Z]" /proc/$p/status; done; true' sh $2`,
					h.next.Path(".flock/"+name), fmt.Sprint(holder.pid, child.pid, orphan.pid)).AwaitBlocked())
			}
			fail(h)
			for _, heir := range heirs {
				wantEqual(t, "what ran when the lease moved", heir.Want(0).Stdout, "")
			}
			for who, pid := range doomed {
				wantEqual(t, who+" lives", rig.Alive(pid), false)
			}
			for who, pid := range spared {
				wantEqual(t, who+" lives", rig.Alive(pid), true)
			}
			for _, waiter := range waiters {
				wantEqual(t, "a waiter was granted", waiter.answer() == "ok", false)
			}
		})
	}
}

// The lock goes on through a descriptor that is unlike the one that it was taken through.
func TestProcessIsFencedAfterItSwapsDescriptors(t *testing.T) {
	t.Parallel()
	h := rig.Cluster(t, 1)[0]
	parent := newLocker(t, h, "r").do("f = rw(path)")
	holder := parent.fork().do("lockf(f, SH); g = open(path, O_RDONLY); dup2(g, f); lockf(f, SH)")
	rig.Leasefs(t, "umount", "--force", h.Mountpoint).Want(0)
	wantEqual(t, "the holder lives", rig.Alive(holder.pid), false)
	wantEqual(t, "its parent lives", rig.Alive(parent.pid), true)
}
