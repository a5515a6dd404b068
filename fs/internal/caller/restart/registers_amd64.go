package restart

import "golang.org/x/sys/unix"

const restartSys = ^uint64(512) + 1 // -ERESTARTSYS

// rewind leaves it to the kernel, which restarts unless a handler without SA_RESTART
// runs. A 32-bit thread's registers end before Rax.
func rewind(regs *unix.PtraceRegs, _ uint64) bool {
	if regs.Rax != interrupted {
		return false
	}
	regs.Rax = restartSys
	return true
}

// restarting reports whether the thread is about to make that call again.
func restarting(_ int, regs *unix.PtraceRegs, call int) (firstArgument uint64, ok bool) {
	return regs.Rdi, regs.Orig_rax == uint64(call) && regs.Rax == restartSys
}

func giveUp(regs *unix.PtraceRegs, result uint64) { regs.Rax = result }
