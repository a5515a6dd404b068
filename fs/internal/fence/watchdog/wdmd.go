package watchdog

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"golang.org/x/sys/unix"
)

const (
	wdmdSocket  = "/run/wdmd/wdmd.sock"
	wdmdTimeout = 5 * time.Second

	cmdRegister      = 1
	cmdRefcountSet   = 2
	cmdRefcountClear = 3
	cmdTestLive      = 4
	cmdStatus        = 5
	cmdOpenWatchdog  = 7
)

// message is wdmd's one kind, in native byte order. Times are CLOCK_MONOTONIC seconds.
type message struct {
	Magic, Cmd, Len, Flags    uint32
	TestInterval, FireTimeout uint32
	LastKeepalive             uint64
	RenewalTime, ExpireTime   uint64
	Name                      [128]byte
}

// fitWdmd refuses timeouts that rounding to its seconds would use up, and so reset a healthy machine.
func (n Needs) fitWdmd() error {
	if n.IO < time.Second || n.Fence < 2*time.Second {
		return fmt.Errorf("%w: wdmd counts whole seconds, which needs an I/O timeout of at least 1s and a fence timeout of at least 2s, not %v and %v", ErrUnfit, n.IO, n.Fence)
	}
	return nil
}

func (w *Watchdog) connect(needs Needs) error {
	if err := needs.fitWdmd(); err != nil {
		return err
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: wdmdSocket})
	if err != nil {
		return fmt.Errorf("is wdmd running? %w", err)
	}
	defer conn.Close()
	status, err := askStatus(conn, needs)
	if err != nil {
		return err
	}
	// wdmd stops feeding one test interval early, and must not do so between two
	// renewals that are on time.
	fire, interval := time.Duration(status.FireTimeout)*time.Second, time.Duration(status.TestInterval)*time.Second
	switch {
	case fire == 0 || fire > needs.Fence:
		return fmt.Errorf("%w: wdmd resets after %gs, and the fence timeout is %gs", ErrUnfit, fire.Seconds(), needs.Fence.Seconds())
	case 4*needs.IO+needs.Fence < fire+interval:
		return fmt.Errorf("%w: wdmd tests every %gs, which needs an I/O timeout of at least %ds, not %gs",
			ErrUnfit, interval.Seconds(), (fire+interval-needs.Fence+4*time.Second-1)/(4*time.Second), needs.IO.Seconds())
	}
	w.lead, w.idle, w.wdmdPeriod = fire, 8*needs.IO+needs.Fence-fire, fire+interval
	if w.file, err = conn.File(); err != nil {
		return err
	}
	register := message{Cmd: cmdRegister}
	copy(register.Name[:], fmt.Sprint("leasefs:", os.Getpid()))
	if err := cmp.Or(w.send(register), w.send(message{Cmd: cmdRefcountSet}), w.Feed()); err != nil {
		return errors.Join(err, w.file.Close())
	}
	return nil
}

// askStatus serves two kinds of wdmd: newer ones guard nothing until they are
// told to open the device, and 3.8.5 ignores that request without a reply.
func askStatus(conn net.Conn, needs Needs) (reply message, err error) {
	open := message{Cmd: cmdOpenWatchdog, FireTimeout: uint32(needs.Fence / time.Second)}
	err = cmp.Or(conn.SetDeadline(time.Now().Add(wdmdTimeout)), binary.Write(conn, binary.NativeEndian, []message{open, {Cmd: cmdStatus}}))
	for err == nil && reply.Cmd != cmdStatus {
		err = binary.Read(conn, binary.NativeEndian, &reply)
		// Only this reply tells of a failure: the status has a timeout all the same.
		if err == nil && reply.Cmd == cmdOpenWatchdog && reply.FireTimeout != open.FireTimeout {
			return reply, fmt.Errorf("wdmd could not open its watchdog with a timeout of %ds; see its log, and if it has other clients, use their timeout as the fence timeout", open.FireTimeout)
		}
	}
	if err != nil {
		err = fmt.Errorf("asking wdmd for its timeouts: %w", err)
	}
	return reply, err
}

// send never waits: a wdmd that does not read is not feeding either.
func (w *Watchdog) send(m message) error {
	bytes, err := binary.Append(nil, binary.NativeEndian, m)
	if err != nil {
		return err
	}
	return unix.Send(int(w.file.Fd()), bytes, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

func (w *Watchdog) vouch(until time.Duration) error {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		return err
	}
	// Rounded down, and never 0, which disarms.
	expire := max(1, (time.Duration(now.Nano())+until-shared.Now())/time.Second)
	return w.send(message{Cmd: cmdTestLive, RenewalTime: uint64(min(int64(now.Sec), int64(expire))), ExpireTime: uint64(expire)})
}

func (w *Watchdog) signOff() error {
	return cmp.Or(w.send(message{Cmd: cmdTestLive}), w.send(message{Cmd: cmdRefcountClear}))
}
