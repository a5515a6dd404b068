// Package fuseops answers the kernel. It turns FUSE requests into calls on package
// session, and their results into errnos and the text of files.
package fuseops

import (
	"context"
	"log/slog"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/dirlock"
	"github.com/leasefs/leasefs/fs/internal/fuseconn"
	"github.com/leasefs/leasefs/fs/internal/session"
)

// FS is a mount, as go-fuse sees it.
type FS struct {
	fuse.RawFileSystem // for the requests that we do not know

	conn    *fuseconn.Conn
	spaces  *session.Spaces
	owner   caller.Owner
	log     *slog.Logger
	mounted time.Time

	nodes    *nodeTable
	handles  handleTable
	retries  retryTable
	dirLocks *dirlock.Locks

	left     chan struct{} // closed once leaveErr is set
	leaveErr error
}

// Serve starts answering the connection's requests.
func Serve(conn *fuseconn.Conn, spaces *session.Spaces, owner caller.Owner, log *slog.Logger) *FS {
	f := &FS{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), conn: conn, spaces: spaces, owner: owner, log: log,
		mounted: time.Now(), nodes: newNodeTable(), left: make(chan struct{}),
	}
	f.dirLocks = dirlock.New(conn.Context(), conn.Path, conn.Device, f.logDirWaiter)
	conn.Serve(f, slog.NewLogLogger(log.Handler(), slog.LevelDebug))
	return f
}

// Close tells whoever asked for the unmount how leaving went, and ends the connection.
func (f *FS) Close(leaveErr error) {
	f.leaveErr = leaveErr
	close(f.left)
	f.conn.Close()
}

func threadOf(in *fuse.InHeader) caller.Thread {
	return caller.Thread{TID: int(in.Pid), UID: in.Uid, GID: in.Gid}
}

func (f *FS) untilRealSignal(in *fuse.InHeader) (context.Context, func()) {
	return threadOf(in).UntilRealSignal(f.conn.Request(in).Context, f.conn.Context())
}
