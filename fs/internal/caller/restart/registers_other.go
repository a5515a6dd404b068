//go:build !amd64 && !arm64

package restart

import "golang.org/x/sys/unix"

// rewind leaves the EINTR, on machines whose registers it does not know.
func rewind(*unix.PtraceRegs, uint64) bool { return false }

func restarting(int, *unix.PtraceRegs, int) (uint64, bool) { return 0, false }
func giveUp(*unix.PtraceRegs, uint64)                      {}
