package rig

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// Share returns a way to a directory that treats new files as an NFS client does:
// rename takes no flags, and the name that a file was made with, if unlinked while
// that descriptor is open, stays as .nfsXXXX until it is closed.
func Share(t testing.TB, dir string) string {
	t.Helper()
	root := &shareNode{&gofs.LoopbackNode{RootData: &gofs.LoopbackRoot{Path: dir}}, &shareFiles{byPath: map[string]*shareFile{}}}
	return serve(t, root, nil)
}

type shareFiles struct {
	sync.Mutex
	byPath map[string]*shareFile
}

type shareFile struct {
	*gofs.LoopbackFile
	all          *shareFiles
	path, hidden string
}

// PassthroughFd declines, so that I/O goes through the mount.
func (f *shareFile) PassthroughFd() (int, bool) { return 0, false }

func (f *shareFile) Release(ctx context.Context) syscall.Errno {
	f.all.Lock()
	defer f.all.Unlock()
	if delete(f.all.byPath, f.path); f.hidden != "" {
		_ = os.Remove(f.hidden) // the test may have ended
	}
	return f.LoopbackFile.Release(ctx)
}

type shareNode struct {
	*gofs.LoopbackNode
	made *shareFiles
}

func (n *shareNode) WrapChild(_ context.Context, child gofs.InodeEmbedder) gofs.InodeEmbedder {
	return &shareNode{child.(*gofs.LoopbackNode), n.made}
}

func (n *shareNode) pathOf(name string) string {
	return filepath.Join(n.RootData.Path, n.Path(nil), name)
}

func (n *shareNode) Open(ctx context.Context, flags uint32) (gofs.FileHandle, uint32, syscall.Errno) {
	h, _, errno := n.LoopbackNode.Open(ctx, flags&^syscall.O_DIRECT)
	if errno != 0 {
		return nil, 0, errno
	}
	return &shareFile{LoopbackFile: h.(*gofs.LoopbackFile), all: n.made}, 0, 0
}

func (n *shareNode) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*gofs.Inode, gofs.FileHandle, uint32, syscall.Errno) {
	inode, h, _, errno := n.LoopbackNode.Create(ctx, name, flags&^syscall.O_DIRECT, mode, out)
	if errno != 0 {
		return nil, nil, 0, errno
	}
	f := &shareFile{LoopbackFile: h.(*gofs.LoopbackFile), all: n.made, path: n.pathOf(name)}
	n.made.Lock()
	defer n.made.Unlock()
	n.made.byPath[f.path] = f
	return inode, f, 0, 0
}

func (n *shareNode) Rename(ctx context.Context, name string, to gofs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	if flags != 0 {
		return syscall.EINVAL
	}
	return n.LoopbackNode.Rename(ctx, name, to, newName, 0)
}

func (n *shareNode) Unlink(ctx context.Context, name string) syscall.Errno {
	n.made.Lock()
	defer n.made.Unlock()
	if f := n.made.byPath[n.pathOf(name)]; f != nil {
		f.hidden = n.pathOf(".nfs" + rand.Text())
		return gofs.ToErrno(os.Rename(f.path, f.hidden))
	}
	return n.LoopbackNode.Unlink(ctx, name)
}
