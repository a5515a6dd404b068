package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// source is the hosts' part of the old lockspace.
type source interface {
	// stage reads how far any conversion has come.
	stage() (layout.Stage, layout.Conversion, error)
	// awaitSilence notes the source's state, and returns once no host lives.
	awaitSilence(context.Context, Options) error
	// checkUnchanged gives errUsed if anyone else has written since that.
	checkUnchanged() error
	mark(layout.Stage, layout.Conversion) error
	// unmark leaves any other conversion's marks.
	unmark(layout.Conversion) error
	// joinTime is how long after the mark anyone that missed it shows.
	joinTime() time.Duration
}

var errUsed = fmt.Errorf("%w: a host has joined the lockspace meanwhile, or another convert has begun", errs.ErrRefused)

// openSource finds the lockspace at the start of some of the paths.
func (c *conversion) openSource() (source, error) {
	var disks []store.Found
	var trouble error
	for _, path := range c.from {
		file, err := blockio.Open(path, blockio.ReadWrite)
		if trouble = cmp.Or(trouble, err); err != nil {
			continue
		}
		f := store.Examine(path, file, ioTimeout)
		if c.opened = append(c.opened, file); f.Magic == ondisk.DeltaMagic || f.Magic == sanlock.RetiredMagic {
			return &sanlockSource{file: file}, nil
		} else if f.Err != nil {
			trouble = cmp.Or(trouble, fmt.Errorf("%s: %w", path, f.Err))
		} else if !slices.ContainsFunc(disks, func(o store.Found) bool { return o.Label.ID == f.Label.ID }) {
			disks = append(disks, f)
		}
	}
	mixed := slices.ContainsFunc(disks, func(f store.Found) bool { return f.Label.Lockspace != disks[0].Label.Lockspace })
	if !mixed && store.HasMajority(disks) {
		return &nativeSource{given: disks}, nil
	} else if len(disks) > 0 {
		trouble = errors.Join(fmt.Errorf("%w: name the disks of one lockspace, and at least most of them", errs.ErrNotLockspace), trouble)
	}
	return nil, trouble
}
