package lease

import (
	"context"
	"time"

	"github.com/leasefs/leasefs/lease/internal/discover"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
)

// FormatOptions say how to format. The zero value gives the defaults.
type FormatOptions struct {
	// Hosts is the highest host ID. The default is 64; more makes ballots slower.
	Hosts int
	// IOTimeout is the hosts' default T, 1 to 255 seconds. The default is 10.
	IOTimeout time.Duration
	// SectorSize and Align are 512 with 1 MiB, or 4096 with 1, 2, 4 or 8 MiB. The
	// default is the storage's sector size, the physical one if it is a block device,
	// with 1 MiB for 512 and 8 MiB for 4096.
	SectorSize int
	Align      int64
	// NewFile makes the storage as a new file, which appears whole or not at all.
	// If the name is taken the error is os.ErrExist.
	NewFile bool
	// Force formats storage that is not blank, once no host shows a sign of life.
	Force bool
	// Forget adds the caller's word that no silent host can deliver a write any
	// more, as for [Lockspace.Forget]. Otherwise they must be of this machine.
	Forget bool
	// Progress, if set, is told about a wait before it begins.
	Progress func(message string)
}

// Format makes a lockspace with an empty resource index on the file or block
// device at path.
func Format(ctx context.Context, path, name string, o FormatOptions) (Info, error) {
	info, err := discover.Format(ctx, path, name, sanlock.FormatOptions(o))
	return Info(info), err
}

// Create formats a new file and joins it before other hosts can see it, which
// spares the join delay; see [Host.Ready]. If path is taken the error is os.ErrExist.
func Create(ctx context.Context, path, name string, f FormatOptions, o Options, j JoinOptions) (*Lockspace, *Host, error) {
	ls, joined, err := discover.Create(ctx, path, name, sanlock.FormatOptions(f), format.Options(o), format.JoinOptions(j))
	if err != nil {
		return nil, nil, err
	}
	return &Lockspace{ls, ls.File.Close}, &Host{joined, joined.Grants()}, nil
}
