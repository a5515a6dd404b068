package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/fence/guard"
	"github.com/leasefs/leasefs/fs/internal/fuseconn"
	"github.com/leasefs/leasefs/fs/internal/mounts"
	"github.com/leasefs/leasefs/lease"
)

// Lockspace is a lockspace to serve.
type Lockspace struct {
	Lockspace *lease.Lockspace
	// Storage says where it is, for people to read, if its Info does not.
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
	// Source is what the mount table shows. The default is the storage's paths.
	Source string
	// Discovery, if set, keeps the lockspaces up to date.
	Discovery *Discovery
	// Logger must not block: stopping holders waits for it. The default discards.
	Logger   *slog.Logger
	GuardLog GuardLog
}

// Server is a mount.
type Server struct {
	fs     *fileSystem
	done   chan struct{}
	err    error
	joined chan error // one result for each lockspace that was to be joined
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
	nodes   *nodeTable
	handles handleTable
	retries retryTable

	readOnly  bool // it joins nothing
	discovery *Discovery
	following sync.Mutex     // held while spaces are added or retired
	running   sync.WaitGroup // the spaces

	// ctx ends when the mount is to go, and left is closed once its hosts have.
	ctx      context.Context
	shutDown context.CancelCauseFunc
	left     chan struct{}
	leaveErr error

	// mu guards the state of every space, session and hold. It is one lock so
	// that an unmount can find nothing held and stop all grants in one step.
	mu     sync.Mutex
	spaces []*space
}

var errUnmounting = errors.New("the file system is being unmounted")

// Mount serves the lockspaces at an empty directory, and returns once leases can
// be taken. The context limits only that wait. A lockspace that is damaged or
// unsupported is shown as failed, unless no other can be joined. The lockspaces
// stay the caller's to close, after [Server.Wait].
func Mount(ctx context.Context, mountpoint string, lockspaces []Lockspace, o Options) (*Server, error) {
	f := newFileSystem(lockspaces, o)
	if err := f.attach(ctx, mountpoint, o); err != nil {
		for _, l := range lockspaces {
			if l.Host != nil {
				err = errors.Join(err, l.Host.Leave())
			}
		}
		return nil, err
	}
	s := &Server{fs: f, done: make(chan struct{}), joined: make(chan error, len(lockspaces))}
	wanted := s.startSpaces()
	f.conn.Serve(f, slog.NewLogLogger(f.log.Handler(), slog.LevelDebug))
	go s.run()
	stop := context.AfterFunc(ctx, func() { f.shutDown(context.Cause(ctx)) })
	defer stop()
	if err := verdict(wanted, func(int) error { return <-s.joined }); err != nil {
		s.Stop()
		<-s.done
		return nil, err
	}
	return s, nil
}

// startSpaces returns how many are to be joined.
func (s *Server) startSpaces() (wanted int) {
	s.fs.following.Lock()
	defer s.fs.following.Unlock()
	for _, space := range s.fs.listSpaces() {
		ready := func(error) {}
		if space.config.Join != nil {
			wanted, ready = wanted+1, func(err error) { s.joined <- err }
		}
		s.fs.start(space, ready)
	}
	return wanted
}

// verdict says whether a mount fails, given the outcome of each join.
func verdict(joins int, outcome func(int) error) error {
	var first error
	joinedAny := false
	for i := range joins {
		switch err := outcome(i); {
		case err == nil:
			joinedAny = true
		case errors.Is(err, lease.ErrDamaged), errors.Is(err, lease.ErrUnsupported), errors.Is(err, lease.ErrNotLockspace), errors.Is(err, errRetired):
			first = cmp.Or(first, err)
		default:
			return err
		}
	}
	if joinedAny {
		return nil
	}
	return first
}

func newFileSystem(lockspaces []Lockspace, o Options) *fileSystem {
	f := &fileSystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		log:           cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		owner:         fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())},
		mounted:       time.Now(),
		nodes:         newNodeTable(),
		discovery:     o.Discovery,
		left:          make(chan struct{}),
	}
	if f.guardLog = guard.Log(o.GuardLog); o.Group != nil {
		f.grouped, f.owner.Gid = true, *o.Group
	}
	f.ctx, f.shutDown = context.WithCancelCause(context.Background())
	for _, l := range lockspaces {
		f.addSpace(l)
	}
	return f
}

func (f *fileSystem) attach(ctx context.Context, mountpoint string, o Options) error {
	if len(f.spaces) == 0 {
		return fmt.Errorf("%w: there is no lockspace to mount", lease.ErrInvalid)
	}
	var sources []string
	var wanted []*space
	for _, s := range f.spaces {
		if other := f.spaceNamed(s.name); other != s {
			return fmt.Errorf("%w: %s and %s both hold a lockspace %q", lease.ErrInvalid, other.where(), s.where(), s.name)
		}
		if sources = append(sources, s.where()); s.config.Join != nil {
			wanted = append(wanted, s)
		}
	}
	if f.discovery != nil {
		sources = []string{f.discovery.Storage.String()}
	}
	err := verdict(len(wanted), func(i int) error { return cmp.Or(wanted[i].ls.Info().Problem, wanted[i].checkJoin()) })
	if err != nil {
		return err
	}
	path, release, err := mounts.Claim(mountpoint)
	defer release()
	if err != nil {
		return err
	}
	if f.readOnly = len(wanted) == 0; !f.readOnly {
		if err := fuseconn.CheckNoTimeout(); err != nil {
			return err
		}
		if err := f.openFencing(ctx, o.Watchdog); err != nil {
			return err
		}
	}
	source := fmt.Sprintf("%.1000s", cmp.Or(o.Source, strings.Join(sources, ","), "leasefs")) // the kernel takes a page
	if f.conn, err = fuseconn.Mount(source, path, f.readOnly); err != nil {
		return errors.Join(err, f.closeFencing())
	}
	return nil
}

func (s *Server) run() {
	defer close(s.done)
	f := s.fs
	var watching sync.WaitGroup
	if f.discovery != nil {
		watching.Go(func() { f.discovery.Storage.Watch(f.ctx, f.follow) })
	}
	select {
	case <-f.ctx.Done():
	case <-f.conn.Done():
		f.shutDown(fuseconn.ErrClosed)
	}
	watching.Wait()
	f.follow() // waits for whoever is starting a space; none starts later
	f.running.Wait()
	f.leaveErr = errors.Join(f.leaveErr, f.closeFencing(), f.conn.Detach())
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
