package rig

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/blockio"
)

// served gives each file its own inode number. Device numbers are reused, and
// leasefs remembers a watchdog that was left armed by the two together.
var served atomic.Uint64

// serve mounts a tree until the test ends, and returns where. onAdd may be nil.
func serve(t testing.TB, root gofs.InodeEmbedder, onAdd func(context.Context)) string {
	t.Helper()
	NeedRoot(t)
	dir := Dir(t)
	server, err := gofs.Mount(dir, root, &gofs.Options{MountOptions: fuse.MountOptions{DirectMountStrict: true, DisableXAttrs: true, DisableSplice: true}, OnAdd: onAdd})
	Must(t, err)
	t.Cleanup(func() {
		_ = server.Unmount() // it may be busy with a process that is exiting
		_ = syscall.Unmount(dir, syscall.MNT_DETACH|syscall.MNT_FORCE)
	})
	return dir
}

// serveFile makes a node appear as a file, until the test ends.
func serveFile(t testing.TB, node gofs.InodeEmbedder) string {
	t.Helper()
	root := &gofs.Inode{}
	return serve(t, root, func(ctx context.Context) {
		root.AddChild("file", root.NewPersistentInode(ctx, node, gofs.StableAttr{Ino: 1 + served.Add(1)}), false)
	}) + "/file"
}

// Fault is how storage misbehaves.
type Fault int

const (
	Healthy    Fault = iota
	Hang             // every call waits until the fault ends, and then takes effect
	HangWrites       // the same, for writes alone
	Fail             // every call gives EIO
	SlowReads        // a read is answered after most of T, with what it found at first
	Distant          // each read and write takes a millisecond longer
)

// FaultyPath is one host's own way to a file, which can go wrong.
type FaultyPath struct {
	gofs.Inode
	Path string

	storage string
	file    *blockio.File
	mu      sync.Mutex
	fault   Fault
	coming  Fault // from the first call that reaches comesAt, unless that is 0
	comesAt int64
	changed chan struct{}
}

// NewFaultyPath returns a healthy way to the file.
func NewFaultyPath(t testing.TB, storage string) *FaultyPath {
	t.Helper()
	p := &FaultyPath{}
	p.open(t, storage)
	p.Path = serveFile(t, p)
	return p
}

func (p *FaultyPath) open(t testing.TB, storage string) {
	t.Helper()
	file, err := blockio.Open(storage, blockio.ReadWrite)
	Must(t, err)
	t.Cleanup(func() { file.Close() })
	p.storage, p.file, p.changed = storage, file, make(chan struct{})
}

// Set changes the fault. It ends with the test at the latest.
func (p *FaultyPath) Set(t testing.TB, fault Fault) {
	p.set(fault)
	t.Cleanup(func() { p.set(Healthy) })
}

func (p *FaultyPath) set(fault Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.changed)
	p.fault, p.comesAt, p.changed = fault, 0, make(chan struct{})
}

// pass waits out a hang, and returns the fault that is left.
func (p *FaultyPath) pass(write bool, off int64) Fault {
	for {
		p.mu.Lock()
		if p.comesAt != 0 && off >= p.comesAt && (write || p.coming != HangWrites) {
			p.fault = p.coming
		}
		fault, changed := p.fault, p.changed
		p.mu.Unlock()
		if fault == Distant {
			_ = syscall.Nanosleep(&syscall.Timespec{Nsec: 1e6}, nil) // Go's timers are coarser
		}
		if fault != Hang && (fault != HangWrites || !write) {
			return fault
		}
		<-changed
	}
}

func (p *FaultyPath) Getattr(_ context.Context, _ gofs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.Mode, out.Size = 0o600, uint64(p.size())
	return 0
}

func (p *FaultyPath) size() int64 {
	if info, err := os.Stat(p.storage); err == nil && info.Mode().IsRegular() {
		return info.Size()
	}
	return p.file.Capacity()
}

func (p *FaultyPath) Open(context.Context, uint32) (gofs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_DIRECT_IO | fuse.FOPEN_NOFLUSH | fuse.FOPEN_PARALLEL_DIRECT_WRITES, 0
}

func (p *FaultyPath) Read(_ context.Context, _ gofs.FileHandle, buf []byte, off int64) (fuse.ReadResult, syscall.Errno) {
	fault := p.pass(false, off)
	if err := p.file.Read(buf, off, Patience); fault == Fail || err != nil && !errors.Is(err, blockio.ErrPastEnd) {
		return nil, syscall.EIO
	} else if err != nil {
		buf = buf[:min(max(p.size()-off, 0), int64(len(buf)))]
	}
	if fault == SlowReads {
		time.Sleep(T * 6 / 10)
	}
	return fuse.ReadResultData(buf), 0
}

func (p *FaultyPath) Write(_ context.Context, _ gofs.FileHandle, data []byte, off int64) (uint32, syscall.Errno) {
	if p.pass(true, off) == Fail || p.file.Write(data, off, Patience) != nil {
		return 0, syscall.EIO
	}
	return uint32(len(data)), 0
}

// SetAt begins a fault with the first call that reaches the offset, and that the fault concerns.
func (p *FaultyPath) SetAt(t testing.TB, fault Fault, offset int64) {
	p.Set(t, Healthy)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.coming, p.comesAt = fault, offset
}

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
