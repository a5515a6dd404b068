// Package fuseconn mounts a FUSE connection and feeds its requests to go-fuse.
//
// It stands in for go-fuse's own server, which reads on several goroutines and
// so lets a request overtake the RELEASE that the kernel queued before it. Here
// one goroutine reads, and handles a RELEASE before it reads on.
package fuseconn

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"log"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/mounts"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"golang.org/x/sys/unix"
)

// From the kernel's FUSE protocol.
const (
	opForget      = 2
	opGetattr     = 3
	opRead        = 15
	opRelease     = 18
	opGetxattr    = 22
	opListxattr   = 23
	opInit        = 26
	opReaddir     = 28
	opReleasedir  = 29
	opInterrupt   = 36
	opIoctl       = 39
	opBatchForget = 42
	opReaddirplus = 44

	notifyInvalInode = 2

	inHeaderSize  = 40
	outHeaderSize = 16
	nodeAt        = 16                // fuse_in_header.nodeid
	readSizeAt    = inHeaderSize + 16 // fuse_read_in.size
	ioctlSizeAt   = inHeaderSize + 28 // fuse_ioctl_in.out_size
)

const (
	maxIdle   = 64
	replyRoom = 512 // for any reply's header and fixed part
)

// ErrClosed is the cause with which the end of the connection ends a request.
var ErrClosed = errors.New("the FUSE connection has ended")

// Conn is a mounted connection.
type Conn struct {
	// Device is st_dev of the mount's files.
	Device uint64
	// Path is where it was mounted.
	Path string

	file      *os.File
	unmountFD int
	ctx       context.Context
	end       context.CancelCauseFunc
	tasks     sync.WaitGroup
	idle      chan func()
	idlers    atomic.Int32

	mu       sync.Mutex
	requests map[uint64]*Request
}

// Request is a request that may wait.
type Request struct {
	// Context ends with caller.ErrInterrupted or ErrClosed.
	Context context.Context
	// AfterReply, if the handler sets it, runs once the kernel has the reply.
	AfterReply func()

	cancel context.CancelCauseFunc
}

// Mount attaches a connection at an absolute path. Requests wait until Serve is called.
func Mount(source, path string, readOnly bool) (*Conn, error) {
	file, device, err := mounts.Attach(source, path, readOnly)
	if err != nil {
		return nil, err
	}
	c := &Conn{Device: device, file: file, Path: path, unmountFD: -1, idle: make(chan func()), requests: map[uint64]*Request{}}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	return c, nil
}

// Serve starts answering requests. Release, ReleaseDir, Forget and GetAttr are
// called in the kernel's order and must not block, except for GetAttr below .flock.
func (c *Conn) Serve(fs fuse.RawFileSystem, logger *log.Logger) {
	server := fuse.NewProtocolServer(fs, &fuse.MountOptions{
		Logger:        logger,
		EnableLocks:   true,
		DisableXAttrs: true,
		MaxWrite:      mounts.MaxTransfer,
		// Beyond this the kernel holds a RELEASE back, and lets it be overtaken.
		MaxBackground:     65535,
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC,
		// Running on with broken state is worse than dying: the guard covers that.
		PanicHandler: func(cause any) fuse.Status { panic(cause) },
	})
	c.tasks.Go(func() { c.read(server) })
	c.watchUnmount()
}

// Context ends with ErrClosed when the connection does.
func (c *Conn) Context() context.Context { return c.ctx }

// Request returns the request that a handler is serving.
func (c *Conn) Request(h *fuse.InHeader) *Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.requests[h.Unique]
}

// InvalidateAttr has the kernel ask for a node's attributes again. It does not block.
func (c *Conn) InvalidateAttr(node uint64) {
	var notice [outHeaderSize + 24]byte // and fuse_notify_inval_inode_out
	binary.NativeEndian.PutUint32(notice[:], uint32(len(notice)))
	binary.NativeEndian.PutUint32(notice[4:], notifyInvalInode)
	binary.NativeEndian.PutUint64(notice[outHeaderSize:], node)
	binary.NativeEndian.PutUint64(notice[outHeaderSize+8:], math.MaxUint64) // an offset of -1: no pages
	_, _ = c.file.Write(notice[:])                                          // fails only if the kernel has none to forget
}

// Close lets the requests in progress reply, and ends the connection.
func (c *Conn) Close() {
	_ = c.file.SetReadDeadline(time.Now()) // fails only if the reader has stopped anyway
	c.end(ErrClosed)
	c.tasks.Wait()
	c.file.Close()
	if c.unmountFD >= 0 {
		unix.Close(c.unmountFD)
	}
}

func (c *Conn) read(server *fuse.ProtocolServer) {
	defer c.end(ErrClosed)
	// The largest request is an extended attribute of 64 KiB.
	buf := make([]byte, 128<<10)
	for {
		n, err := c.file.Read(buf)
		if errors.Is(err, unix.ENOENT) {
			continue // the request was withdrawn
		}
		if err != nil || n < inHeaderSize {
			return
		}
		in := bytes.Clone(buf[:n])
		switch opcode(in) {
		case opInterrupt:
			c.interrupt(binary.NativeEndian.Uint64(in[inHeaderSize:]))
		case opInit, opRelease, opReleasedir, opForget, opBatchForget:
			c.answer(server, in)
		case opGetattr:
			if tree.IsLockInode(binary.NativeEndian.Uint64(in[nodeAt:])) {
				c.start(server, in)
			} else {
				c.answer(server, in)
			}
		default:
			c.start(server, in)
		}
	}
}

// start registers the request before the next read, so its INTERRUPT finds it.
func (c *Conn) start(server *fuse.ProtocolServer, in []byte) {
	unique, r := binary.NativeEndian.Uint64(in[8:]), &Request{}
	r.Context, r.cancel = context.WithCancelCause(c.ctx)
	c.mu.Lock()
	c.requests[unique] = r
	c.mu.Unlock()
	c.Go(func() {
		c.answer(server, in)
		if r.AfterReply != nil {
			r.AfterReply()
		}
		c.mu.Lock()
		delete(c.requests, unique)
		c.mu.Unlock()
		r.cancel(nil)
	})
}

// Go runs fn for a handler, on a goroutine that is idle if there is one: growing
// a new one's stack takes as long as a read of the disk. Close waits for it.
func (c *Conn) Go(fn func()) {
	select {
	case c.idle <- fn:
	default:
		c.tasks.Go(func() { c.work(fn) })
	}
}

func (c *Conn) work(fn func()) {
	for fn != nil {
		fn()
		fn = nil
		if c.idlers.Add(1) <= maxIdle {
			select {
			case fn = <-c.idle:
			case <-c.ctx.Done():
			}
		}
		c.idlers.Add(-1)
	}
}

func (c *Conn) interrupt(unique uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.requests[unique]; r != nil {
		r.cancel(caller.ErrInterrupted)
	}
}

func (c *Conn) answer(server *fuse.ProtocolServer, in []byte) {
	size := replyRoom
	switch opcode(in) {
	case opRead, opReaddir, opReaddirplus:
		size += int(binary.NativeEndian.Uint32(in[readSizeAt:]))
	case opIoctl:
		size += int(binary.NativeEndian.Uint32(in[ioctlSizeAt:]))
	case opGetxattr, opListxattr:
		size += int(binary.NativeEndian.Uint32(in[inHeaderSize:]))
	}
	out := make([]byte, size)
	n, status := server.HandleRequest([][]byte{in}, [][]byte{out})
	if !status.Ok() {
		// go-fuse made no reply, and the caller must not hang.
		n = outHeaderSize
		binary.NativeEndian.PutUint32(out[4:], uint32(-status))
		binary.NativeEndian.PutUint32(out, outHeaderSize)
		copy(out[8:outHeaderSize], in[8:])
	}
	if n > 0 {
		// This fails only when the connection is ending, which the reader sees.
		_, _ = c.file.Write(out[:binary.NativeEndian.Uint32(out)])
	}
}

func opcode(in []byte) uint32 { return binary.NativeEndian.Uint32(in[4:]) }
