package restart

import "golang.org/x/sys/unix"

// rewind leaves it to the kernel, which restarts unless a handler without SA_RESTART
// runs. A 32-bit thread's registers end before Rax.
func rewind(regs *unix.PtraceRegs, _ uint64) bool {
	const restartSys = ^uint64(512) + 1 // -ERESTARTSYS
	if regs.Rax != interrupted {
		return false
	}
	regs.Rax = restartSys
	return true
}
