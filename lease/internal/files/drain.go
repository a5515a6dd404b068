package files

import (
	"time"

	"github.com/leasefs/leasefs/blockio"
)

// Drain waits for the writes that this machine's killed processes have left on
// their way to a device. A file that has gone has none that matter.
func Drain(dev blockio.Device, timeout time.Duration) (err error) {
	switch d := dev.(type) {
	case *Late:
		var f *File
		if f, err = d.Open(timeout); err == nil {
			err = Drain(f, timeout)
		} else if d.isDevice(timeout) {
			err = nil // a process cannot end before its writes to one have
		}
	case *File:
		err = d.calls.run(timeout, d.File.Drain)
	case *blockio.File:
		err = new(limiter).run(timeout, d.Drain)
	}
	if absent(err) {
		return nil
	}
	return err
}

func (l *Late) isDevice(timeout time.Duration) bool {
	s, err := ask(&l.calls, timeout, func() (status, error) { return statPath(l.path) })
	return err == nil && s.block
}
