package cli

import (
	"errors"
	"os"
	"syscall"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
	"github.com/urfave/cli/v2"
)

// Exit statuses. Scripts rely on them, so none is ever changed or reused.
const (
	exitDone       = 0
	exitInUse      = 1
	exitUsage      = 64
	exitBadStorage = 65
	exitCannotJoin = 69
	exitIO         = 74
	exitLost       = 75
	exitNotAllowed = 77

	// run passes these on as a shell would.
	exitCannotRun = 126
	exitNoCommand = 127
	exitSignal    = 128
)

// ExitStatus is a line of the man page.
type ExitStatus struct {
	Status  int
	Meaning string
}

// ExitStatuses describes the statuses of all commands but direct, which has sanlock's.
func ExitStatuses() []ExitStatus {
	return []ExitStatus{
		{exitDone, "done"},
		{exitInUse, "held or timed out (run); still in use (umount); damage found (check)"},
		{exitUsage, "wrong usage or value"},
		{exitBadStorage, "the storage is missing, damaged, unsupported, unsafe or not a lockspace; init refused to overwrite it"},
		{exitCannotJoin, "the host ID is in use, or none is free"},
		{exitIO, "I/O or mount failure"},
		{exitLost, "run lost the lease"},
		{exitNotAllowed, "not permitted"},
		{exitCannotRun, "run cannot execute the command"},
		{exitNoCommand, "run cannot find the command"},
	}
}

// failure is an error that has chosen its exit status.
type failure struct {
	status  int
	message string
}

func (f failure) Error() string { return f.message }

func usage(message string) error { return failure{exitUsage, message} }

// exitWith passes on a status whose cause has been told already.
func exitWith(status int) error {
	if status == exitDone {
		return nil
	}
	return failure{status: status}
}

func exitStatus(err error) int {
	if f, ok := errors.AsType[failure](err); ok {
		return f.status
	}
	if _, ok := err.(cli.ExitCoder); ok {
		return exitUsage // help on something unknown
	}
	for _, kind := range []struct {
		status int
		errors []error
	}{
		{exitDone, []error{nil}},
		{exitInUse, []error{fs.ErrBusy}},
		{exitUsage, []error{lease.ErrInvalid, lease.ErrTooLong}},
		{exitBadStorage, []error{lease.ErrNotLockspace, lease.ErrDamaged, lease.ErrUnsupported, lease.ErrRefused, blockio.ErrNotStorage, blockio.ErrUnsafe}},
		{exitCannotJoin, []error{lease.ErrNoHostID}},
		{exitNotAllowed, []error{os.ErrPermission, syscall.EROFS}},
	} {
		for _, target := range kind.errors {
			if errors.Is(err, target) {
				return kind.status
			}
		}
	}
	return exitIO
}
