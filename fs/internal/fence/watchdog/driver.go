package watchdog

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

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
