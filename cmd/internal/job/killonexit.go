package job

import (
	"errors"

	"golang.org/x/sys/unix"
)

// killOnExit has the kernel kill a process or a process group when this process
// dies, however it dies. It is a pair of sockets, each of which announces the
// other's close with SIGKILL in place of SIGIO.
type killOnExit [2]int

// newKillOnExit takes a target as kill(2) does. The lease's descriptor, unless it
// is -1, is left in flight in the pair: the kernel lets go of that only after it
// has sent the signal, in whatever order it closes our files.
func newKillOnExit(target, lease int) (killOnExit, error) {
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
		killOnExit(pair).cancel()
	}
	return pair, err
}

func (k killOnExit) now() {
	unix.Close(k[0])
	unix.Close(k[1])
}

// cancel closes the pair without its killing anyone.
func (k killOnExit) cancel() {
	for _, fd := range k {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0) // clearing flags cannot fail
	}
	k.now()
}

// killList has a killOnExit for each target.
type killList map[int]killOnExit

func (l killList) arm(target, lease int) error {
	k, err := newKillOnExit(target, lease)
	if err == nil {
		l[target] = k
	}
	return err
}

func (l killList) keepOnly(wanted map[int]bool) {
	for target, k := range l {
		if !wanted[target] {
			k.cancel()
			delete(l, target)
		}
	}
}
