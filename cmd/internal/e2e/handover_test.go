package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"github.com/leasefs/leasefs/lease"
)

const dead = 8*rig.T + rig.W

// stubborn is the start of a script, which calls "family" once it holds a lease.
// The family writes "old" to $2 until it is killed. None of it has the
// descriptor, and all of it ignores SIGTERM and is orphaned by it.
const stubborn = `export log=$2
	tick() { trap '' TERM; while echo old >>"$log"; do sleep 0.05; done; }; export -f tick
	family() {
		( tick & wait ) 9>&- &
		( trap '(setsid bash -c tick &); exit' TERM; echo ready; while [ -e "${log%/*}" ]; do sleep 0.05; done ) 9>&- &
	}; export -f family
	`

// handover is a job that holds a lease on one host, and one that waits on another.
type handover struct {
	t         *testing.T
	storage   string
	path      *rig.FaultyPath
	old, next *rig.Host
	log       string
}

func newHandover(t *testing.T, oldStorage func(*handover) string) *handover {
	rig.NeedRoot(t)
	h := &handover{t: t, storage: rig.Storage(t), log: filepath.Join(rig.Dir(t), "log")}
	rig.Run(t, "truncate", "-s", ">16M", h.storage)
	h.path = rig.NewFaultyPath(t, h.storage)
	if oldStorage == nil {
		oldStorage = func(h *handover) string { return h.path.Path }
	}
	h.old, h.next = rig.StartMount(t, oldStorage(h), "--host-id", "1"), rig.StartMount(t, h.storage, "--host-id", "2")
	h.old.Ready()
	h.next.Ready()
	return h
}

// plainStorage is for a handover that needs no faults.
func plainStorage(h *handover) string { return h.storage }

// start returns the job that waits.
func (h *handover) start(holder string) *rig.Job {
	job := rig.Start(h.t, stubborn+holder, h.old.Path("r"), h.log)
	rig.Eventually(h.t, "the old job writes", func() bool { return job.Stdout() == "ready\n" && rig.Read(h.log) != "" })
	return rig.Start(h.t, `exec flock "$1" sh -c 'echo new >>"$0"; date +%s%N' "$2"`, h.next.Path("r"), h.log).AwaitBlocked()
}

// finish returns when the waiter got the lease, having checked that it was alone.
func (h *handover) finish(waiter *rig.Job) time.Time {
	h.t.Helper()
	var nanos int64
	_, err := fmt.Sscan(waiter.Want(0).Stdout, &nanos)
	rig.Must(h.t, err)
	wantOldBeforeNew(h.t, h.log)
	return time.Unix(0, nanos)
}

func wantOldBeforeNew(t *testing.T, log string) {
	t.Helper()
	time.Sleep(500 * time.Millisecond) // ten ticks of any survivor
	if before, after, _ := strings.Cut(rig.Read(log), "new\n"); before == "" || after != "" || !strings.Contains(rig.Read(log), "new") {
		t.Errorf("the old job wrote %d lines before the new one, and %d after", len(before)/4, len(after)/4)
	}
}

// slotWatch notes between which two looks host 1's slot was last renewed.
type slotWatch struct {
	mu            sync.Mutex
	after, before time.Time
	free          bool // it has since been given up, or freed by another host of this machine
}

func watchSlot(t *testing.T, storage string) *slotWatch {
	lockspace, err := lease.Open(storage, lease.Options{ReadOnly: true})
	rig.Must(t, err)
	w := &slotWatch{}
	var watching sync.WaitGroup
	watching.Go(func() {
		var last []lease.Field
		for previous := (time.Time{}); t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			began := time.Now()
			host, err := lockspace.Host(1)
			if err != nil {
				continue
			}
			if !slices.Equal(host.Slot, last) {
				w.mu.Lock()
				if w.free = host.Liveness == lease.HostFree || host.Liveness == lease.HostDead; !w.free {
					w.after, w.before = previous, time.Now()
				}
				w.mu.Unlock()
			}
			last, previous = host.Slot, began
		}
	})
	t.Cleanup(func() {
		watching.Wait()
		lockspace.Close()
	})
	rig.Eventually(t, "the slot is renewed", func() bool { after, _, _ := w.last(); return !after.IsZero() })
	return w
}

func (w *slotWatch) last() (after, before time.Time, free bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.after, w.before, w.free
}
