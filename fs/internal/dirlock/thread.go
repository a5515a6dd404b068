package dirlock

import (
	"context"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// thread makes calls on our own mount, with a table of descriptors to itself. Nothing
// but an answer or the end of the connection wakes such a call. If the thread kept
// /dev/fuse open, a daemon that was killed meanwhile would hang for ever.
type thread struct {
	id    int
	ctx   context.Context
	calls chan func()
	err   error // why it makes none
}

func newThread(ctx context.Context) *thread {
	t, ready := &thread{ctx: ctx, calls: make(chan func())}, make(chan struct{})
	go t.run(ready)
	<-ready
	return t
}

func (t *thread) run(ready chan struct{}) {
	runtime.LockOSThread() // for good, so that it ends with the goroutine
	if unix.Gettid() == os.Getpid() {
		// The first thread never ends, and /proc/self shows its table.
		defer runtime.UnlockOSThread()
		go t.run(ready)
		<-ready
		return
	}
	t.id, t.err = unix.Gettid(), shedDescriptors()
	close(ready)
	for {
		select {
		case call := <-t.calls:
			call()
		case <-t.ctx.Done():
			return
		}
	}
}

// shedDescriptors leaves the thread only those that Go's runtime polls with.
func shedDescriptors() error {
	const table = "/proc/thread-self/fd/"
	if err := unix.Unshare(unix.CLONE_FILES); err != nil {
		return err
	}
	entries, err := os.ReadDir(table)
	for _, e := range entries {
		fd, _ := strconv.Atoi(e.Name())
		if target, _ := os.Readlink(table + e.Name()); !strings.HasPrefix(target, "anon_inode:[event") {
			unix.Close(fd)
		}
	}
	return err
}

func (t *thread) call(fn func() error) error {
	if t.err != nil {
		return t.err
	}
	result := make(chan error, 1)
	select {
	case t.calls <- func() { result <- fn() }:
	case <-t.ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	}
}
