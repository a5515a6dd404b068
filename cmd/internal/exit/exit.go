// Package exit turns an error into an exit status and a last line.
package exit

import (
	"errors"
	"os"
	"strings"
	"syscall"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
	"github.com/urfave/cli/v2"
)

// Exit statuses. Scripts rely on them, so none is ever changed or reused.
const (
	Done       = 0
	InUse      = 1
	BadUsage   = 64
	BadStorage = 65
	CannotJoin = 69
	IO         = 74
	Lost       = 75
	NotAllowed = 77

	// run passes these on as a shell would.
	CannotRun = 126
	NoCommand = 127
	Signal    = 128
)

// Meanings describe the statuses of all commands but direct, which has sanlock's.
var Meanings = map[int]string{
	Done:       "done",
	InUse:      "held, timed out or not due (run, pin); still in use (umount); damage found (check)",
	BadUsage:   "wrong usage or value",
	BadStorage: "the storage is missing, damaged, unsupported, unsafe or not a lockspace; init, replace or convert refused to overwrite it",
	CannotJoin: "the host ID is in use, or none is free",
	IO:         "I/O or mount failure",
	Lost:       "run lost the lease",
	NotAllowed: "not permitted",
	CannotRun:  "run cannot execute the command",
	NoCommand:  "run cannot find the command",
}

// failure is an error that has chosen its exit status.
type failure struct {
	status  int
	message string
}

func (f failure) Error() string { return f.message }

// With returns an error that ends the command with that status.
func With(status int, message string) error { return failure{status, message} }

// Usage is With for a wrong usage or value.
func Usage(message string) error { return With(BadUsage, message) }

// Silently passes on a status whose cause has been told already.
func Silently(status int) error {
	if status == Done {
		return nil
	}
	return failure{status: status}
}

// Status returns the status for a command that ended with err.
func Status(err error) int {
	if f, ok := errors.AsType[failure](err); ok {
		return f.status
	}
	if _, ok := err.(cli.ExitCoder); ok {
		return BadUsage // help on something unknown
	}
	for _, kind := range []struct {
		status int
		errors []error
	}{
		{Done, []error{nil}},
		{InUse, []error{fs.ErrBusy}},
		{BadUsage, []error{lease.ErrInvalid, lease.ErrTooLong, lease.ErrOtherSlots}},
		{BadStorage, []error{lease.ErrNotLockspace, lease.ErrDamaged, lease.ErrUnsupported, lease.ErrRefused, blockio.ErrNotStorage, blockio.ErrUnsafe}},
		{CannotJoin, []error{lease.ErrNoHostID}},
		{NotAllowed, []error{os.ErrPermission, syscall.EROFS}},
	} {
		for _, target := range kind.errors {
			if errors.Is(err, target) {
				return kind.status
			}
		}
	}
	return IO
}

// OneLine undoes the line breaks of errors.Join, so that only those in names are left to escape.
func OneLine(err error) string {
	text := err.Error()
	var joined interface{ Unwrap() []error }
	if errors.As(err, &joined) {
		for _, part := range joined.Unwrap() {
			text = strings.Replace(text, part.Error()+"\n", part.Error()+"; ", 1)
		}
	}
	return text
}
