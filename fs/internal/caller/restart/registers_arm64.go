package restart

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// rewind steps back over the call, since here the kernel has judged the result before
// the trap. A 32-bit thread's registers end before Pc.
func rewind(regs *unix.PtraceRegs, firstArgument uint64) bool {
	if regs.Regs[0] != interrupted || regs.Pc == 0 {
		return false
	}
	regs.Regs[0], regs.Pc = firstArgument, regs.Pc-4
	return true
}

// restarting reports whether the thread is about to make that call again. The kernel has stepped back already.
func restarting(tid int, regs *unix.PtraceRegs, call int) (firstArgument uint64, ok bool) {
	const svc = 0xd4000001
	var next [4]byte
	_, err := unix.PtracePeekText(tid, uintptr(regs.Pc), next[:])
	return regs.Regs[0], err == nil && binary.LittleEndian.Uint32(next[:]) == svc && regs.Regs[8] == uint64(call)
}

func giveUp(regs *unix.PtraceRegs, result uint64) { regs.Regs[0], regs.Pc = result, regs.Pc+4 }
