package files

import (
	"errors"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
)

// Shares lists the network mounts that the devices are on, in order.
func Shares(devices ...blockio.Device) (shares []uint64) {
	for _, dev := range devices {
		if late, ok := dev.(*Late); ok && late.File() != nil {
			dev = late.File()
		}
		if file, ok := dev.(interface{ Share() uint64 }); ok && file.Share() != 0 {
			shares = append(shares, file.Share())
		}
	}
	slices.Sort(shares)
	return slices.Compact(shares)
}

// Drain waits for the writes that this machine's killed processes have left on
// their way to the devices. A file that has gone has none that matter.
func Drain(timeout time.Duration, devices ...blockio.Device) (err error) {
	for _, dev := range devices {
		err = errors.Join(err, drain(dev, timeout))
	}
	return err
}

func drain(dev blockio.Device, timeout time.Duration) (err error) {
	switch d := dev.(type) {
	case *Late:
		var f *File
		if f, err = d.Open(timeout); err == nil {
			err = drain(f, timeout)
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
