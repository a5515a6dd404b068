package control

import "golang.org/x/sys/unix"

// SetCommand names the command for which a descriptor is about to take the lease.
func SetCommand(fd int, command string) error {
	var buf [commandSize]byte
	copy(buf[:commandSize-1], command)
	return ioctl(fd, OpCommand, buf[:])
}

// DecodeCommand returns what SetCommand sent.
func DecodeCommand(in []byte) string { return unix.ByteSliceToString(in[:min(len(in), commandSize-1)]) }
