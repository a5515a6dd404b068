package format

import (
	"context"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
)

// The formats' names.
const (
	Native  = "native"
	Sanlock = "sanlock"
)

const (
	DefaultHosts = 64
	// MaxShortName is the longest name of a lockspace or a host.
	MaxShortName = 47
)

type Options struct {
	ReadOnly               bool
	IOTimeout              time.Duration
	SanlockWatchdogTimeout time.Duration
}

type JoinOptions struct {
	HostID       int
	HostName     string
	FenceTimeout time.Duration
	Progress     func(message string)
	Fence        string
	StopOrphans  func(context.Context) error
}

// Check is the part that is the same in every format.
func (o JoinOptions) Check(open Options) error {
	switch {
	case open.ReadOnly:
		return fmt.Errorf("%w: a lockspace opened read-only cannot be joined", errs.ErrInvalid)
	case o.HostName == "" || strings.Contains(o.HostName, "\x00"):
		return fmt.Errorf("%w: host name %q is empty or has a NUL", errs.ErrInvalid, o.HostName)
	}
	return CheckLength("host name", o.HostName, MaxShortName)
}

type FormatOptions struct {
	Hosts      int
	IOTimeout  time.Duration
	SectorSize int
	Align      int64
	NewFile    bool
	Force      bool
	Forget     bool
	Progress   func(message string)

	Format       string
	Resources    int
	FenceTimeout time.Duration
}

// CheckLength fails with errs.ErrTooLong if s has more bytes than the limit.
func CheckLength(what, s string, limit int) error {
	if len(s) > limit {
		return fmt.Errorf("%w: %s %q is %d bytes; the limit is %d", errs.ErrTooLong, what, s, len(s), limit)
	}
	return nil
}

// CheckLockspaceName is for the name of a new one, which can be part of a file's.
func CheckLockspaceName(name string) error {
	reason := ""
	switch {
	case name == "":
		reason = "is empty"
	case name[0] == '.':
		reason = "begins with a dot, which is reserved"
	case strings.ContainsFunc(name, func(r rune) bool { return r == '/' || unicode.IsControl(r) }):
		reason = "has a slash or a control character"
	default:
		return CheckLength("lockspace name", name, MaxShortName)
	}
	return fmt.Errorf("%w: lockspace name %q %s", errs.ErrInvalid, name, reason)
}

// PhysicalSectorSize keeps hosts out of each other's physical sectors, where a
// write that is torn by a loss of power would damage its neighbours.
func PhysicalSectorSize(dev blockio.Device) int {
	if disk, ok := dev.(interface{ PhysicalSectorSize() int }); ok {
		return disk.PhysicalSectorSize()
	}
	return dev.SectorSize()
}

// Version4 makes a UUID of random bytes.
func Version4(u [16]byte) [16]byte {
	u[6], u[8] = u[6]&0x0f|0x40, u[8]&0x3f|0x80
	return u
}

// UUID gives the usual spelling.
func UUID(u [16]byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}
