package lease

import (
	"time"

	"github.com/leasefs/leasefs/lease/internal/discover"
	"github.com/leasefs/leasefs/lease/internal/format"
)

// Options say how to open a lockspace. The zero value gives the defaults.
type Options struct {
	// ReadOnly opens the storage for reading only. It cannot be joined then.
	ReadOnly bool
	// IOTimeout is this host's T: up to 255 seconds, and at least 0.1, or in sanlock's
	// format whole seconds. The default is the lockspace's.
	IOTimeout time.Duration
	// SanlockWatchdogTimeout is the W of hosts that publish none. It must be the
	// setting of the sanlock hosts in the lockspace. The default is 60 seconds.
	SanlockWatchdogTimeout time.Duration
}

// Info describes a lockspace.
type Info struct {
	Name string
	// UUID is empty if leasefs did not format the lockspace.
	UUID string
	// Hosts is the highest host ID.
	Hosts int
	// IOTimeout is this host's T.
	IOTimeout  time.Duration
	SectorSize int
	Align      int64
	// Path and Offset say where its area is. Path is empty if that is missing.
	Path   string
	Offset int64
	// Problem is why the lockspace can be browsed but not joined. With ErrDamaged
	// or ErrUnsupported its area is bad, or one of two; with ErrNotLockspace only
	// resources were found. Hosts is 0 if the area could not be opened at all.
	Problem error

	// Format is [Native] or [Sanlock].
	Format string
	// Resources and FenceTimeout are as it was formatted, or 0 if it records neither.
	Resources    int
	FenceTimeout time.Duration
	// MaxName is the longest name of a resource, or with Directories of each part of one.
	MaxName     int
	Directories bool
}

// Lockspace is a lockspace and its resources. By itself it only reads.
type Lockspace struct {
	format format.Lockspace
	close  func() error
}

// Info describes the lockspace. Only its Path and Problem ever change.
func (ls *Lockspace) Info() Info { return Info(ls.format.Info()) }

// Close closes the storage. Its hosts should have left. A lockspace that was
// discovered is closed with its [Storage] instead, unless its file has gone from there.
func (ls *Lockspace) Close() error { return ls.close() }

// Check returns [ErrRemoved] if the lockspace's file has been removed or replaced.
// No lease is granted then. Those that are held exclude nobody who opens the path
// anew, so a long-lived host should call it twice a second, and then [Host.Fail].
func (ls *Lockspace) Check() error { return ls.format.Check() }

// Open opens the lockspace at the start of a file or block device, with the
// resources there, and writes nothing. [Discover] finds any others.
func Open(path string, o Options) (*Lockspace, error) {
	ls, err := discover.Open(path, format.Options(o))
	if err != nil {
		return nil, err
	}
	return &Lockspace{ls.Lockspace, ls.Close}, nil
}
