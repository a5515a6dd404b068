// Package restart has a thread repeat a system call that is about to fail with EINTR.
//
// A thread cannot stop while it waits for a FUSE reply, and only for a lock does the
// kernel make the call again afterwards. So the thread is traced for the instant in
// which it returns, and its result is changed there.
package restart

import (
	"runtime"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

const interrupted = ^uint64(unix.EINTR) + 1 // negated, as a register has it

// Call must come before the reply that the thread waits for. If the thread may not be
// traced, or the reply is not EINTR, its call ends as it would have.
func Call(tid int) {
	number, args, err := proc.Syscall(tid)
	if err != nil || number == unix.SYS_IO_URING_ENTER {
		return // a ring's worker has no call of its own
	}
	seized := make(chan struct{})
	go func() {
		runtime.LockOSThread() // a tracer is a thread
		defer runtime.UnlockOSThread()
		err := unix.PtraceSeize(tid)
		if err == nil {
			_ = unix.PtraceInterrupt(tid) // fails only for a thread that is not ours
		}
		if close(seized); err == nil {
			amend(tid, args[0])
		}
	}()
	<-seized
}

// amend waits for the trap, which comes before any signal is delivered. A thread
// that is killed must be waited for too, or its parent would never hear of it.
func amend(tid int, firstArgument uint64) {
	for {
		var status unix.WaitStatus
		if _, err := unix.Wait4(tid, &status, unix.WALL, nil); err == unix.EINTR {
			continue
		} else if err != nil || !status.Stopped() {
			return
		}
		var regs unix.PtraceRegs
		if unix.PtraceGetRegs(tid, &regs) == nil && rewind(&regs, firstArgument) {
			_ = unix.PtraceSetRegs(tid, &regs) // or else it gets its EINTR
		}
		if unix.PtraceDetach(tid) == nil {
			return
		}
	}
}
