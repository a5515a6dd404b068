package fs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/mounts"
	"github.com/leasefs/leasefs/lease"
)

type requestReply struct {
	HostID   int    `json:"host_id"`
	Error    string `json:"error,omitempty"`
	Unusable bool   `json:"unusable,omitempty"` // the error is a damaged or unsupported record
}

// unusable is a daemon's account of a record that it cannot use.
type unusable string

func (u unusable) Error() string { return string(u) }
func (unusable) Unwrap() error   { return lease.ErrDamaged }

// Request asks whoever holds a mounted resource exclusively, on any host, to
// stop: by SIGTERM or, with force, SIGKILL. It returns that host's ID, or 0 if
// there is none, and does not wait. It needs root or the mounting user.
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
	command := uintptr(ioctlRequest)
	if force {
		command = ioctlRequestNow
	}
	var reply requestReply
	switch err := ask(m, path, command, &reply); {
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

func (f *fileSystem) serveRequest(in *fuse.IoctlIn, out []byte) fuse.Status {
	h, force := f.handles.get(in.Fh), in.Cmd == ioctlRequestNow
	s := h.node.space
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()
	s.settle(h.node.name)
	var reply requestReply
	err := s.withSession(ctx, func(_ context.Context, session *session) (err error) {
		reply.HostID, err = session.host.Request(h.currentResource(), force)
		return err
	})
	switch status := s.status(err, syscall.ENOLCK, "request", h.node.name); {
	case status == fuse.Status(syscall.ENOLCK):
		reply.Error = fmt.Sprintf("%.600s", lease.Printable(err.Error()))
		reply.Unusable = errors.Is(err, lease.ErrDamaged) || errors.Is(err, lease.ErrUnsupported)
	case !status.Ok():
		return status
	case reply.HostID != 0:
		s.log.Info("asked a holder to stop", "name", h.node.name, "host_id", reply.HostID, "force", force, "uid", in.Uid)
	}
	return answer(out, reply)
}
