// Package direct does what "sanlock direct" does, with its options, output and
// exit status: it works on storage without joining, and so without any lease.
//
// Unlike sanlock it also gives the cause of a failure in words, refuses input
// that sanlock would misread, and escapes control characters in names.
package direct

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

const ioTimeout = 60 * time.Second

// sanlock's result codes, besides negated errnos and those of ondisk.Flaw.
const (
	codeFailed  = -1
	codeTimeout = -202
)

// Run performs the action that args name, such as "read_leader -s demo:1:f:0",
// and returns the exit status: 0 or 1.
func Run(args []string, stdout, stderr io.Writer) int {
	out := bufio.NewWriter(stdout)
	err := errors.Join(run(args, out), out.Flush())
	if err == nil {
		return 0
	}
	fmt.Fprintln(stderr, "leasefs direct:", err)
	return 1
}

func run(args []string, out io.Writer) error {
	if len(args) == 0 {
		return errors.New("name an action: init, read_leader or dump")
	}
	switch action, args := args[0], args[1:]; action {
	case "init":
		err := initArea(args)
		fmt.Fprintln(out, "init done", code(err))
		return err
	case "read_leader":
		fields, err := readLeader(args)
		fmt.Fprintln(out, "read_leader done", code(err))
		for _, f := range fields {
			fmt.Fprintln(out, f.Label, ondisk.Printable(f.Value))
		}
		return err
	case "dump":
		return dump(args, out)
	default:
		return fmt.Errorf("unknown action %q; use init, read_leader or dump", action)
	}
}

// coded is an error for which sanlock has a code of its own choosing.
type coded struct {
	code int
	error
}

func code(err error) int {
	if c, ok := errors.AsType[coded](err); ok {
		return c.code
	}
	if flaw, ok := errors.AsType[*ondisk.Flaw](err); ok {
		return flaw.Code
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return -int(errno)
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errs.ErrInvalid), errors.Is(err, errs.ErrTooLong):
		return -int(syscall.EINVAL)
	case errors.Is(err, blockio.ErrPastEnd):
		return -int(syscall.EMSGSIZE)
	case errors.Is(err, blockio.ErrTimeout):
		return codeTimeout
	}
	return codeFailed
}

func (a area) open(mode blockio.Mode) (*blockio.File, error) {
	file, err := blockio.Open(a.path, mode)
	if err != nil && a.isLockspace {
		err = coded{-int(syscall.ENODEV), err}
	}
	return file, err
}

// readRecord returns the smallest read that has the record at off.
func readRecord(dev blockio.Device, off int64) ([]byte, error) {
	sector := make([]byte, dev.SectorSize())
	within := off % int64(len(sector))
	if within%ondisk.MinSector != 0 {
		return nil, fmt.Errorf("%w: offset %d is not a multiple of %d", errs.ErrInvalid, off, ondisk.MinSector)
	}
	return sector[within:], dev.Read(sector, off-within, ioTimeout)
}
