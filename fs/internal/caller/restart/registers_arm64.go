package restart

import "golang.org/x/sys/unix"

// rewind steps back over the call, since here the kernel has judged the result before
// the trap. A 32-bit thread's registers end before Pc.
func rewind(regs *unix.PtraceRegs, firstArgument uint64) bool {
	if regs.Regs[0] != interrupted || regs.Pc == 0 {
		return false
	}
	regs.Regs[0], regs.Pc = firstArgument, regs.Pc-4
	return true
}
