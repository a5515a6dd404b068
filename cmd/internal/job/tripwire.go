package job

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Within these limits, looks for new process groups take one part in wireShare of a CPU.
	leastWirePause = 50 * time.Millisecond
	mostWirePause  = time.Second
	wireShare      = 200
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

// rewire ties each process group of the job to our life. In a group that has
// others in it too, as on a terminal, it ties each process.
func (p *keeper) rewire() {
	all := p.census.take()
	job, outsiders := family(all), map[int]int{}
	for _, c := range all {
		outsiders[c.group]++
	}
	for _, c := range job {
		outsiders[c.group]--
	}
	wanted := map[int]bool{}
	if p.group == 0 {
		wanted[-os.Getpid()] = true
	}
	for _, c := range job {
		target := c.pid
		if outsiders[c.group] == 0 && c.group != p.group || wanted[-c.group] {
			target = -c.group
		}
		if _, armed := p.wires[target]; armed {
			wanted[target] = true
		} else if p.wires.arm(target, p.lease) == nil {
			// If it has gone meanwhile, the ID may be a stranger's.
			now, ok := readProcess(c.pid)
			wanted[target] = ok && now.start == c.start && now.group == c.group
		}
	}
	// A group whose members were all missed, between a fork and an exit, is still the job's.
	for target := range p.wires {
		if _, seen := wanted[target]; !seen && target < 0 {
			wanted[target] = unix.Kill(target, 0) == nil
		}
	}
	p.wires.keepOnly(wanted)
}

// rewireOnce rewires, and returns when the next look is due.
func (p *keeper) rewireOnce() <-chan time.Time {
	began := cpuTime()
	p.rewire()
	return time.After(min(max(leastWirePause, wireShare*(cpuTime()-began)), mostWirePause))
}

func cpuTime() time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &ts) // zero only makes the pauses short
	return time.Duration(ts.Nano())
}
