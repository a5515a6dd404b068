package control

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/leasefs/leasefs/fs/internal/mounts"
	"github.com/leasefs/leasefs/lease"
)

// RequestReply answers OpRequest.
type RequestReply struct {
	HostID   int    `json:"host_id"`
	Error    string `json:"error,omitempty"`
	Unusable bool   `json:"unusable,omitempty"` // the error is a damaged or unsupported record
}

// unusable is a daemon's account of a record that it cannot use.
type unusable string

func (u unusable) Error() string { return string(u) }

func (unusable) Unwrap() error { return lease.ErrDamaged }

// Request asks a resource's exclusive holder to stop, and returns its host ID, or 0.
func Request(file string, force bool) (hostID int, err error) {
	path, err := mounts.Resolve(file)
	if errors.Is(err, os.ErrPermission) {
		path, err = filepath.Abs(file) // root cannot look into a user's mount
	}
	if err != nil {
		return 0, requestError(file, err)
	}
	m, err := mounts.Containing(path)
	if err != nil {
		return 0, err
	}
	if m == nil || m.FSType != mounts.Type {
		return 0, requestError(file, syscall.ENOTTY)
	}
	op := OpRequest
	if force {
		op = OpRequestNow
	}
	var reply RequestReply
	switch err := ask(m, path, op, &reply); {
	case err != nil:
		return 0, requestError(file, err)
	case reply.Unusable:
		return 0, unusable(reply.Error)
	case reply.Error != "":
		return 0, errors.New(reply.Error)
	}
	return reply.HostID, nil
}

func requestError(file string, err error) error {
	switch {
	case errors.Is(err, syscall.ENOTTY):
		return fmt.Errorf("%w: %s is not a resource on a leasefs mount", lease.ErrInvalid, file)
	case errors.Is(err, os.ErrNotExist), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ENAMETOOLONG):
		return fmt.Errorf("%w: %s: %w", lease.ErrInvalid, file, err)
	}
	return &os.PathError{Op: "request", Path: file, Err: err}
}

// RequestFailed is the reply for trouble that no errno would explain.
func RequestFailed(err error) RequestReply {
	return RequestReply{
		Error:    fmt.Sprintf("%.600s", lease.Printable(err.Error())),
		Unusable: errors.Is(err, lease.ErrDamaged) || errors.Is(err, lease.ErrUnsupported),
	}
}
