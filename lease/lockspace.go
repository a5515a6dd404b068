package lease

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/paxos"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// Options say how to open a lockspace. The zero value gives the defaults.
type Options struct {
	// ReadOnly opens the storage for reading only. It cannot be joined then.
	ReadOnly bool
	// IOTimeout is this host's T, 1 to 255 seconds. The default is the lockspace's.
	IOTimeout time.Duration
	// SanlockWatchdogTimeout is the W of hosts that publish none. It must be the
	// setting of the sanlock hosts in the lockspace. The default is 60 seconds.
	SanlockWatchdogTimeout time.Duration
}

func (o Options) check() error {
	return cmp.Or(
		checkSeconds("the I/O timeout", o.IOTimeout, time.Second, maxIOTimeout),
		checkSeconds("the sanlock watchdog timeout", o.SanlockWatchdogTimeout, minFenceTimeout, maxSanlockFence),
	)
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
}

// Lockspace is a lockspace and its resources. By itself it only reads.
type Lockspace struct {
	env      env.Env
	storage  rindex.Storage
	file     *files.File // the device, unless that is simulated or missing
	owner    *Storage    // nil unless it was discovered
	close    func() error
	options  Options
	info     Info
	settings ondisk.Settings
	space    *slots.Space
	index    *rindex.Index // nil if there is none
	badIndex error         // why one that is there cannot be used
	names    names
	memory   memory
	scratch  paxos.Scratch
	lanes    quorum.Lanes
	sets     sets
	numHosts atomic.Int64 // of the last resource read, and so the guess for the next
}

// Info describes the lockspace. Only its Path and Problem ever change.
func (ls *Lockspace) Info() Info {
	info := ls.info
	if info.Problem = cmp.Or(ls.names.rivalry(), info.Problem); ls.file != nil {
		info.Path = ls.file.Path()
	}
	return info
}

// Close closes the storage. Its hosts should have left. A lockspace that was
// discovered is closed with its [Storage] instead, unless its file has gone from there.
func (ls *Lockspace) Close() error {
	if ls.close != nil {
		return ls.close()
	}
	if ls.owner == nil || ls.file == nil || !ls.file.Listed() || slices.Contains(ls.owner.files.Last().Files, ls.file) {
		return nil
	}
	return ls.file.Close()
}

// Check returns [ErrRemoved] if the lockspace's file has been removed or replaced.
// No lease is granted then. Those that are held exclude nobody who opens the path
// anew, so a long-lived host should call it twice a second, and then [Host.Fail].
func (ls *Lockspace) Check() error { return ls.beginCheck()() }

// beginCheck is Check in two steps, so that a read can go on meanwhile.
func (ls *Lockspace) beginCheck() func() error {
	if ls.file == nil {
		return func() error { return nil }
	}
	answer := ls.file.BeginCheck(ls.info.IOTimeout)
	return func() error {
		err := answer()
		if errors.Is(err, ErrRemoved) {
			return fmt.Errorf("%w: %w", ErrNotJoined, err)
		}
		return err
	}
}

// ours reports whether leasefs formatted the lockspace.
func (ls *Lockspace) ours() bool { return ls.settings.Hosts != 0 }

// checkUnchanged fails if the storage is no longer the one that was opened, or
// cannot be joined now.
func (ls *Lockspace) checkUnchanged() error {
	if err := cmp.Or(ls.Check(), ls.names.rivalry()); err != nil {
		return err
	}
	if ls.file != nil && ls.file.Denied != nil {
		return ls.file.Denied
	}
	settings, err := ls.readSettings()
	if err == nil && settings.UUID != ls.settings.UUID {
		err = fmt.Errorf("%w: the storage was formatted again; its UUID is now %s, not %s",
			ErrNotLockspace, formatUUID(settings.UUID), formatUUID(ls.settings.UUID))
	}
	return err
}

func formatUUID(u [16]byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}
