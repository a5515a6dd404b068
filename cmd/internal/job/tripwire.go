package job

import (
	"errors"

	"golang.org/x/sys/unix"
)

// tripwire has the kernel kill a process or a process group when this process
// dies, however it dies. It is a pair of sockets, each of which announces the
// other's close with SIGKILL in place of SIGIO.
type tripwire [2]int

// newTripwire takes a target as kill(2) does. The lease's descriptor, unless it
// is -1, is left in flight in the pair: the kernel lets go of that only after it
// has sent the signal, in whatever order it closes our files.
func newTripwire(target, lease int) (tripwire, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return pair, err
	}
	if lease >= 0 {
		err = unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(lease), nil, 0)
	}
	for _, fd := range pair {
		for _, setting := range [][2]int{{unix.F_SETOWN, target}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
			_, failed := unix.FcntlInt(uintptr(fd), setting[0], setting[1])
			err = errors.Join(err, failed)
		}
	}
	if err != nil {
		tripwire(pair).remove()
	}
	return pair, err
}

func (w tripwire) trip() {
	unix.Close(w[0])
	unix.Close(w[1])
}

// remove takes the wire away without its killing anyone.
func (w tripwire) remove() {
	for _, fd := range w {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0) // clearing flags cannot fail
	}
	w.trip()
}

// tripwires are kept by target.
type tripwires map[int]tripwire

func (t tripwires) arm(target, lease int) error {
	w, err := newTripwire(target, lease)
	if err == nil {
		t[target] = w
	}
	return err
}

func (t tripwires) keepOnly(wanted map[int]bool) {
	for target, w := range t {
		if !wanted[target] {
			w.remove()
			delete(t, target)
		}
	}
}
