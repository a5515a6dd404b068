package rig

import (
	"context"
	"syscall"
	"testing"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// cachingPath leaves direct I/O to the kernel, which ends a read at the size
// that it has cached.
type cachingPath struct{ FaultyPath }

// CachingPath returns a way to a file like that of a network file system's client,
// which believes the file's size until it is made to ask again.
func CachingPath(t testing.TB, storage string) string {
	t.Helper()
	p := &cachingPath{}
	p.open(t, storage)
	return serveFile(t, p)
}

func (p *cachingPath) Getattr(ctx context.Context, h gofs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.SetTimeout(time.Hour)
	return p.FaultyPath.Getattr(ctx, h, out)
}

func (p *cachingPath) Open(context.Context, uint32) (gofs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_NOFLUSH, 0
}

// Fsync has nothing to do: each write was synchronous.
func (p *cachingPath) Fsync(context.Context, gofs.FileHandle, uint32) syscall.Errno { return 0 }
