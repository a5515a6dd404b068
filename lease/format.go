package lease

import (
	"context"
	"time"

	"github.com/leasefs/leasefs/lease/internal/discover"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
)

// The formats.
const (
	// Native is leasefs's own. It survives the loss of a minority of its disks, joins
	// at once, and has directories and long names.
	Native = format.Native
	// Sanlock is for sharing a disk with sanlock.
	Sanlock = format.Sanlock
)

// FormatOptions say how to format. The zero value gives the defaults.
type FormatOptions struct {
	// Hosts is the highest host ID. The default is 64; more makes ballots slower.
	Hosts int
	// IOTimeout is the hosts' default T. The default is 10 seconds, or 1 on several disks.
	IOTimeout time.Duration
	// SectorSize is 512 or 4096. The default is the storage's, the physical one if it is
	// a block device. Align is only for [Sanlock]: 1 MiB with 512, and with 4096 it is 1, 2,
	// 4 or by default 8 MiB.
	SectorSize int
	Align      int64
	// NewFile makes the storage as a new file, which appears whole or not at all.
	// If the name is taken the error is os.ErrExist. Of several disks, it makes those that are missing.
	NewFile bool
	// Force formats storage that is not blank, once no host shows a sign of life.
	Force bool
	// Forget adds the caller's word that no silent host can deliver a write any
	// more, as for [Lockspace.Forget]. Otherwise they must be of this machine.
	Forget bool
	// Progress, if set, is told about a wait before it begins.
	Progress func(message string)

	// Format is [Native] or [Sanlock]. The default is Native, unless Align is set.
	// The fields below are only for Native.
	Format string
	// Resources is how many must fit, directories included. The default is 16,000, or
	// as many as the smallest disk has room for.
	Resources int
	// FenceTimeout is the hosts' default W. The default is 60 seconds, or 7 on several disks.
	FenceTimeout time.Duration
}

// TimeoutsFor returns a T and a W with which a silent host's leases move after ttl, which is
// 8T + W and at least 2 seconds. From 10 seconds up, whole seconds give whole seconds.
func TimeoutsFor(ttl time.Duration) (ioTimeout, fenceTimeout time.Duration, err error) {
	t, err := native.TimeoutsFor(ttl)
	return t.IO, t.Fence, err
}

// Format makes a lockspace with no resources on the file or block
// device at path.
func Format(ctx context.Context, path, name string, o FormatOptions) (Info, error) {
	return FormatDisks(ctx, []string{path}, name, o)
}

// FormatDisks is Format for one, three or five different disks. [Discover] opens several.
func FormatDisks(ctx context.Context, paths []string, name string, o FormatOptions) (Info, error) {
	info, err := discover.Format(ctx, paths, name, format.FormatOptions(o))
	return Info(info), err
}

// Create formats a new file and joins it, without the join delay of sanlock's
// format; see [Host.Ready]. If path is taken the error is os.ErrExist.
func Create(ctx context.Context, path, name string, f FormatOptions, o Options, j JoinOptions) (*Lockspace, *Host, error) {
	ls, joined, err := discover.Create(ctx, path, name, format.FormatOptions(f), format.Options(o), format.JoinOptions(j))
	if err != nil {
		return nil, nil, err
	}
	return &Lockspace{ls.Lockspace, ls.Close}, &Host{joined, joined.Grants()}, nil
}
