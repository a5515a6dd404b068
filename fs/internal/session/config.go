package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// Config is a lockspace to serve. It is fs.Lockspace, which explains the fields, so it may
// export nothing else.
type Config struct {
	Lockspace *lease.Lockspace
	Storage   string
	Join      *lease.JoinOptions
	Host      *lease.Host
}

func (c Config) dirName() string { return tree.FileName(c.Lockspace.Info().Name) }

// fenceTimeout is 0 if only joining tells.
func (c Config) fenceTimeout() time.Duration {
	return cmp.Or(c.Join.FenceTimeout, c.Lockspace.Info().FenceTimeout)
}

// Where says where it is, for people to read.
func Where(c Config) string { return cmp.Or(c.Lockspace.Info().Path, c.Storage) }

// ForFence describes one that is to be joined.
func ForFence(c Config, number int, log *slog.Logger) fence.Lockspace {
	info := c.Lockspace.Info()
	return fence.Lockspace{Name: c.dirName(), UUID: info.UUID, Number: number, IOTimeout: info.IOTimeout, FenceTimeout: c.fenceTimeout(), Log: log}
}

// Check returns why these lockspaces cannot be mounted, as far as that shows without
// I/O, and whether any is to be joined.
func Check(configs []Config) (joins bool, err error) {
	if len(configs) == 0 {
		return false, fmt.Errorf("%w: there is no lockspace to mount", lease.ErrInvalid)
	}
	var outcomes []error
	named := map[string]Config{}
	for _, c := range configs {
		if other, taken := named[c.dirName()]; taken {
			return false, fmt.Errorf("%w: %s and %s both hold a lockspace %q", lease.ErrInvalid, Where(other), Where(c), c.dirName())
		}
		if named[c.dirName()] = c; c.Join != nil {
			outcomes = append(outcomes, cmp.Or(c.Lockspace.Info().Problem, c.Lockspace.CheckJoin(*c.Join)))
		}
	}
	return len(outcomes) > 0, verdict(len(outcomes), func(i int) error { return outcomes[i] })
}

// verdict says whether a mount fails, given the outcome of each join.
func verdict(joins int, outcome func(int) error) error {
	var first error
	joinedAny := false
	for i := range joins {
		switch err := outcome(i); {
		case err == nil:
			joinedAny = true
		case errors.Is(err, lease.ErrDamaged), errors.Is(err, lease.ErrUnsupported), errors.Is(err, lease.ErrNotLockspace), errors.Is(err, ErrRetired):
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

// Mount is what the lockspaces of a mount have in common.
type Mount struct {
	Log    *slog.Logger
	Owner  caller.Owner
	Conn   Connection
	Device uint64      // st_dev of its files
	Fence  fence.Fence // nil if the mount joins nothing
}

// Connection is how a mount hears that files are closed.
type Connection interface {
	// Context ends when it hears no more.
	Context() context.Context
	// Detach takes the mount off its path.
	Detach() error
	// Unmounted waits up to the timeout for proof that no file of the mount is open.
	Unmounted(timeout time.Duration) bool
}
