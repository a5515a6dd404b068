// Package restart has a thread repeat a system call that is about to fail with EINTR,
// or give up one that it would repeat.
//
// A thread cannot stop while it waits for a FUSE reply, and only for a lock does the
// kernel make the call again afterwards. So the thread is traced for the instant in
// which it returns, and its result is changed there.
package restart

import (
	"os"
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
	trap(tid, func(regs *unix.PtraceRegs) bool { return rewind(regs, args[0]) })
}

// Fail ends a thread's wait in the kernel with an errno, if it is in that call with
// such a first argument, and may be traced.
func Fail(tid, call int, errno unix.Errno, meant func(firstArgument uint64) bool) {
	if number, args, err := proc.Syscall(tid); err == nil && number == call && meant(args[0]) {
		trap(tid, func(regs *unix.PtraceRegs) bool {
			first, ok := restarting(tid, regs, call)
			if ok = ok && meant(first); ok {
				giveUp(regs, -uint64(errno))
			}
			return ok
		})
	}
}

// trap returns once the thread is bound to stop. It goes on with the registers that change leaves.
func trap(tid int, change func(*unix.PtraceRegs) (changed bool)) {
	// A program that embeds the mount would take the stop of its own child for an exit.
	if status, err := proc.ReadStatus(tid); err != nil || status.Process().Parent == os.Getpid() {
		return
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
			amend(tid, change)
		}
	}()
	<-seized
}

// amend waits for the stop. A thread that is killed must be waited for too, or its
// parent would never hear of it.
func amend(tid int, change func(*unix.PtraceRegs) bool) {
	for {
		var status unix.WaitStatus
		if _, err := unix.Wait4(tid, &status, unix.WALL, nil); err == unix.EINTR {
			continue
		} else if err != nil || !status.Stopped() {
			return
		}
		var regs unix.PtraceRegs
		var signal uintptr
		if status>>16 != unix.PTRACE_EVENT_STOP {
			signal = uintptr(status.StopSignal()) // which came before our trap, and is passed on
		} else if unix.PtraceGetRegs(tid, &regs) == nil && change(&regs) {
			_ = unix.PtraceSetRegs(tid, &regs) // or else the call ends as it would have
		}
		if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(tid), 0, signal, 0, 0); errno == 0 {
			return
		}
	}
}
