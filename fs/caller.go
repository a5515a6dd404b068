package fs

import (
	"context"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/caller"
)

func threadOf(in *fuse.InHeader) caller.Thread {
	return caller.Thread{TID: int(in.Pid), UID: in.Uid, GID: in.Gid}
}

func (f *fileSystem) mayWrite(c caller.Process) bool {
	return caller.Owner{UID: f.owner.Uid, GID: f.owner.Gid, Grouped: f.grouped}.LetsWrite(c.Thread)
}

func (f *fileSystem) untilRealSignal(in *fuse.InHeader) (context.Context, func()) {
	return threadOf(in).UntilRealSignal(f.conn.Request(in).Context, f.conn.Context())
}
