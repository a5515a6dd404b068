package watchdog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// keepAliveLag is allowed between deciding on a keepalive and its arrival.
const keepAliveLag = 250 * time.Millisecond

func (w *Watchdog) openDevice(path, runDir string, needs Needs) error {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return err
	}
	sys := sysfs("/sys")
	name, err := sys.inspect(st)
	if err != nil {
		return err
	}
	marker := filepath.Join(runDir, name+".armed")
	if w.markerFile, err = claimMarker(marker); err != nil {
		return err
	}
	copy(w.marker[:len(w.marker)-1], marker)
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == unix.EBUSY {
		err = ErrInUse
	}
	if err != nil {
		return errors.Join(err, os.Remove(marker))
	}
	w.file = os.NewFile(uintptr(fd), path)
	info, err := unix.IoctlGetWatchdogInfo(fd)
	if err != nil {
		// Whatever it is, it must not be written to.
		return errors.Join(fmt.Errorf("%w: it is not a watchdog: %v", ErrUnfit, err), w.file.Close(), os.Remove(marker))
	}
	if err = sys.checkDriver(info); err == nil {
		err = w.configure(fd, needs)
	}
	if err != nil {
		return errors.Join(err, w.disarmDevice(), w.file.Close())
	}
	return nil
}

// claimMarker records that the device is armed, and locks that record for as long
// as one of our processes lives. Opening the device feeds it, which would save
// the holders of a mount that has crashed whole.
func claimMarker(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		return file, unix.Flock(int(file.Fd()), unix.LOCK_EX)
	} else if !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	if file, err = os.Open(path); err != nil {
		return nil, ErrInUse // until a moment ago
	}
	defer file.Close()
	if unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil || unix.Access(path, unix.F_OK) != nil {
		return nil, ErrInUse
	}
	return nil, fmt.Errorf("an earlier mount crashed and left it to reset the machine (see %s)", path)
}

// configure sets a timeout D. The close when the last process dies counts as a
// keepalive, so the reset may come 2D after the last one that we meant. With D
// at W/6, feeding goes on until well after the SIGKILL at W/2.
func (w *Watchdog) configure(fd int, needs Needs) error {
	// A device that refuses, or rounds, is judged by the timeout that it reports.
	_ = unix.IoctlSetPointerInt(fd, unix.WDIOC_SETTIMEOUT, max(1, int(needs.Fence/6/time.Second)))
	seconds, err := unix.IoctlGetUint32(fd, unix.WDIOC_GETTIMEOUT)
	if err != nil || seconds == 0 {
		return fmt.Errorf("%w: it does not tell its timeout", ErrUnfit)
	}
	timeout := time.Duration(seconds) * time.Second
	// Any less, and the reset would come before SIGKILL has had its chance.
	if least := 2*timeout + 2*time.Second; needs.Fence < least {
		return fmt.Errorf("%w: its timeout is %ds, which needs a fence timeout of at least %gs, not %gs", ErrUnfit, seconds, least.Seconds(), needs.Fence.Seconds())
	}
	w.lead = 2*timeout + keepAliveLag
	return w.keepAlive()
}

func (w *Watchdog) keepAlive() error {
	return unix.IoctlSetPointerInt(int(w.file.Fd()), unix.WDIOC_KEEPALIVE, 0)
}

func (w *Watchdog) disarmDevice() error {
	if _, err := w.file.WriteString("V"); err != nil {
		return err
	}
	if err := os.Remove(unix.ByteSliceToString(w.marker[:])); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil // another guard came first
}

// ipmiParameters has the settings of the IPMI driver, which is older than the
// kernel's watchdog class and is not listed there.
const ipmiParameters = "/module/ipmi_watchdog/parameters/"

// sysfs is where that is mounted.
type sysfs string

// read returns "" for what is not there.
func (s sysfs) read(path string) string {
	text, _ := os.ReadFile(string(s) + path)
	return strings.TrimSpace(string(text))
}

// inspect names a device by what it is, and refuses one that is better left unopened.
func (s sysfs) inspect(st unix.Stat_t) (name string, err error) {
	const misc, legacyWatchdog = 10, 130 // /dev/watchdog, which is watchdog0 if there is one
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return fmt.Sprintf("watchdog-%d-%d", st.Dev, st.Ino), nil // one that FUSE emulates
	case unix.S_IFCHR:
	default:
		return "", fmt.Errorf("%w: it is not a character device", ErrUnfit)
	}
	major, minor := unix.Major(st.Rdev), unix.Minor(st.Rdev)
	name, mayBeIPMI := "watchdog0", false
	if major == misc && minor == legacyWatchdog {
		mayBeIPMI = unix.Access(string(s)+"/class/watchdog/watchdog0", unix.F_OK) != nil
	} else {
		target, _ := os.Readlink(fmt.Sprintf("%s/dev/char/%d:%d", s, major, minor))
		if name = filepath.Base(target); !strings.HasPrefix(name, "watchdog") {
			name = fmt.Sprintf("watchdog-%d-%d", major, minor)
		}
	}
	if s.read("/class/watchdog/"+name+"/nowayout") == "1" || mayBeIPMI && s.read(ipmiParameters+"nowayout") == "Y" {
		return "", fmt.Errorf("%w: it has nowayout set, so every unmount would reset the machine", ErrUnfit)
	}
	return name, nil
}

// checkDriver refuses a device that would let the machine run on after we have died.
func (s sysfs) checkDriver(info *unix.WatchdogInfo) error {
	if unix.ByteSliceToString(info.Identity[:]) != "IPMI" {
		if info.Options&unix.WDIOF_MAGICCLOSE == 0 {
			return fmt.Errorf("%w: it stops when its user dies", ErrUnfit)
		}
		return nil
	}
	// IPMI lists no options, and yet goes on. But it can be set to do nothing when it fires.
	switch action := s.read(ipmiParameters + "action"); action {
	case "reset", "power_cycle", "power_off":
		return nil
	case "":
		return fmt.Errorf("%w: cannot tell its action without %s%saction", ErrUnfit, s, ipmiParameters)
	default:
		return fmt.Errorf("%w: its action is %q; load ipmi_watchdog with action=reset", ErrUnfit, action)
	}
}
