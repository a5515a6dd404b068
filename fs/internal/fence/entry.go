package fence

import (
	"fmt"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fence/guard"
	"github.com/leasefs/leasefs/fs/internal/fence/holders"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// descriptorMemory is long enough for a ballot.
const descriptorMemory = 10 * time.Millisecond

// entry is the Entry of a supervisor.
type entry struct {
	table  *guard.Table
	log    *slog.Logger
	file   holders.File
	number int
	tag    holders.Tag
	mark   func(holding bool) bool
	spawn  func(func())
}

func (s *supervisor) Prepare(t Taker) (func() (Entry, error), error) {
	if err := holders.Stoppable(t.PID, t.TID); err != nil {
		return nil, t.unstoppable(err)
	}
	e := &entry{table: s.table, log: s.lockspace.Log, file: holders.File{Device: s.machine.device, Inode: t.Inode}, spawn: s.machine.spawn}
	e.mark = e.marker(t)
	return func() (Entry, error) { return e, e.enter(t) }, nil
}

func (t Taker) unstoppable(why error) error {
	return fmt.Errorf("process %d could not be stopped if the lease were lost: %v", t.PID, why)
}

// enter tags the taker and marks its descriptor, and then records both.
func (e *entry) enter(t Taker) (err error) {
	how := holders.Grant{File: e.file, Name: holders.NameOf(t.Name), Access: t.Flags & syscall.O_ACCMODE, UID: t.UID, Personal: t.Personal}
	if err := e.table.Lineage().TagTaker(&how, t.Process.Process, t.TID, t.Opened); err != nil {
		return t.unstoppable(err)
	}
	e.tag, how.Marked = how.Tag, e.mark(true)
	if e.number, err = e.table.Add(how); err != nil {
		e.mark(false)
	}
	return err
}

// marker returns a function that makes a descriptor's flags show whether it holds,
// and reports whether they do. The search for the descriptor runs beside the ballot.
func (e *entry) marker(t Taker) func(holding bool) bool {
	if t.Personal {
		return func(bool) bool { return false }
	} else if t.Opened == nil {
		return func(holding bool) bool { return holders.ShowsHolder(t.Inode, t.Flags) == holding } // there is no descriptor yet
	}
	find := func() holders.Descriptor { return e.descriptor(t.PID, t.TID) }
	early, began := sync.OnceValue(find), time.Now()
	e.spawn(func() { early() })
	return func(holding bool) bool {
		// The early search fails if the thread was slow to go to sleep, and after a
		// wait its number may stand for another file.
		return time.Since(began) < descriptorMemory && early().Mark(holding, t.UID == 0) || find().Mark(holding, t.UID == 0)
	}
}

// descriptor looks for the file in the caller's flock or fcntl call.
func (e *entry) descriptor(pid, tid int) holders.Descriptor {
	return holders.FindDescriptor(pid, tid, e.file.Device, e.file.Inode)
}

func (e *entry) Unlocked(t caller.Thread) (wait func()) {
	done := make(chan struct{})
	e.spawn(func() {
		defer close(done)
		if pid, err := proc.PIDOf(t.TID); err == nil {
			e.descriptor(pid, t.TID).Mark(false, t.UID == 0)
		}
	})
	return func() { <-done }
}

func (e *entry) Withdraw() {
	e.table.Withdraw(e.number)
	e.mark(false)
}

func (e *entry) Answered()                { e.table.Answered(e.number) }
func (e *entry) Covers(pid int) bool      { return e.table.Lineage().Leads(pid, e.tag) }
func (e *entry) Blocked() bool            { return e.table.Blocked(e.file.Inode) }
func (e *entry) Evict(forced func() bool) { e.table.Evict(e.number, forced, e.log) }
func (e *entry) Linger()                  { e.table.Linger(e.number) }
func (e *entry) Remove()                  { e.table.Remove(e.number) }
