package blockio

import (
	"fmt"
	"os"
)

// Share returns the device number of the network mount that the file is on, or 0.
// Only there can a direct write outlive its process.
func (f *File) Share() uint64 { return f.share }

// Drain returns once no direct write that this machine's killed processes made
// through the same [File.Share] can land on the file any more. It has no deadline.
func (f *File) Drain() error {
	if f.share == 0 {
		return nil
	}
	// These file systems make a cached read wait for all direct I/O on the file.
	return f.withFD(func(fd int) error {
		cached, err := os.Open(fmt.Sprint("/proc/self/fd/", fd))
		if err != nil {
			return err
		}
		defer cached.Close()
		_, err = cached.Read(make([]byte, 1))
		return err
	})
}
