package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/fuseconn"
	"github.com/leasefs/leasefs/lease"
)

// Lockspace is a lockspace to serve.
type Lockspace struct {
	Lockspace *lease.Lockspace
	// Storage says where it is, for people to read.
	Storage string
	// Join says how to join it, and is nil to only browse.
	Join *lease.JoinOptions
	// Host is set if it is joined already, with those options. Mount takes it over.
	Host *lease.Host
}

// Options say how to mount. The zero value gives the defaults.
type Options struct {
	// Group, if set, is the ID of a group whose members may take leases too.
	Group *uint32
	// Watchdog, if set, is "wdmd" or the path of a watchdog device. The machine is
	// then reset if a holder is about to outlive its lease.
	Watchdog string
	// Logger must not block: stopping holders waits for it. The default discards.
	Logger *slog.Logger
}

// Server is a mount.
type Server struct {
	fs     *fileSystem
	done   chan struct{}
	err    error
	joined chan error // one result for each lockspace
}

// fileSystem answers the kernel.
type fileSystem struct {
	fuse.RawFileSystem // for the requests that we do not know

	conn *fuseconn.Conn
	fencing
	log     *slog.Logger
	owner   fuse.Owner
	grouped bool
	mounted time.Time
	spaces  []*space
	nodes   *nodeTable
	handles handleTable
	retries retryTable

	// ctx ends when the mount is to go, and left is closed once its hosts have.
	ctx      context.Context
	shutDown context.CancelCauseFunc
	left     chan struct{}
	leaveErr error

	// mu guards the state of every space, session and hold. It is one lock so
	// that an unmount can find nothing held and stop all grants in one step.
	mu sync.Mutex
}

var errUnmounting = errors.New("the file system is being unmounted")

// Mount serves the lockspaces at an empty directory, and returns once leases can
// be taken. The context limits only that wait. The lockspaces stay the caller's
// to close, after [Server.Wait].
func Mount(ctx context.Context, mountpoint string, lockspaces []Lockspace, o Options) (*Server, error) {
	f := newFileSystem(lockspaces, o)
	if err := f.attach(ctx, mountpoint, o.Watchdog); err != nil {
		for _, l := range lockspaces {
			if l.Host != nil {
				err = errors.Join(err, l.Host.Leave())
			}
		}
		return nil, err
	}
	s := &Server{fs: f, done: make(chan struct{}), joined: make(chan error, len(lockspaces))}
	go s.run()
	stop := context.AfterFunc(ctx, func() { f.shutDown(context.Cause(ctx)) })
	defer stop()
	for range lockspaces {
		if err := <-s.joined; err != nil {
			s.Stop()
			<-s.done
			return nil, err
		}
	}
	return s, nil
}

func newFileSystem(lockspaces []Lockspace, o Options) *fileSystem {
	f := &fileSystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		log:           cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		owner:         fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())},
		mounted:       time.Now(),
		nodes:         newNodeTable(),
		left:          make(chan struct{}),
	}
	if o.Group != nil {
		f.grouped, f.owner.Gid = true, *o.Group
	}
	f.ctx, f.shutDown = context.WithCancelCause(context.Background())
	for _, l := range lockspaces {
		f.spaces = append(f.spaces, newSpace(f, l))
	}
	return f
}

func (f *fileSystem) attach(ctx context.Context, mountpoint, watchdog string) error {
	if len(f.spaces) == 0 {
		return fmt.Errorf("%w: there is no lockspace to mount", lease.ErrInvalid)
	}
	var sources []string
	for i, s := range f.spaces {
		if err := s.check(f.spaces[:i]); err != nil {
			return err
		}
		sources = append(sources, s.config.Storage)
	}
	path, err := claimMountpoint(mountpoint)
	if err != nil {
		return err
	}
	readOnly := !slices.ContainsFunc(f.spaces, func(s *space) bool { return s.config.Join != nil })
	if !readOnly {
		if err := f.openFencing(ctx, watchdog); err != nil {
			return err
		}
	}
	if f.conn, err = fuseconn.Mount(cmp.Or(strings.Join(sources, ","), "leasefs"), path, readOnly); err != nil {
		return errors.Join(err, f.closeFencing())
	}
	f.conn.Serve(f, slog.NewLogLogger(f.log.Handler(), slog.LevelDebug))
	return nil
}

func (s *Server) run() {
	defer close(s.done)
	f := s.fs
	var spaces sync.WaitGroup
	results := make([]error, len(f.spaces))
	for i, space := range f.spaces {
		spaces.Go(func() { results[i] = space.run(s.joined) })
	}
	select {
	case <-f.ctx.Done():
	case <-f.conn.Done():
		f.shutDown(fuseconn.ErrClosed)
	}
	spaces.Wait()
	f.leaveErr = errors.Join(append(results, f.closeFencing(), f.conn.Detach())...)
	close(f.left)
	f.conn.Close()
	s.err = f.leaveErr
}

// Stop begins to unmount: it stops any holders, and then leaves. It returns at once.
func (s *Server) Stop() { s.fs.shutDown(errUnmounting) }

// Wait returns once the mount has gone, by whatever means. After an error, a
// host may not have left: its leases and its ID are free once it is seen dead.
func (s *Server) Wait() error {
	<-s.done
	return s.err
}
