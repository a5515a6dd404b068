package storage

import (
	"context"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/lease"
)

// Disk is a path that is about to get a lockspace.
type Disk struct {
	Path  string
	IsNew bool // a file that is yet to be made
}

// Disks are those of one lockspace.
type Disks []Disk

// NewDisks refuses a directory, and a missing file that must not be made.
func NewDisks(paths ...string) (disks Disks, err error) {
	for _, path := range paths {
		if IsDirectory(path) {
			return nil, exit.Usage(fmt.Sprintf("%s is a directory, and a disk is a file or a block device; name a file in it", path))
		}
		missing, err := needsNewFile(path)
		if err != nil {
			return nil, err
		}
		disks = append(disks, Disk{path, missing})
	}
	return disks, nil
}

// Format makes the lockspace, and says so.
func (disks Disks) Format(ctx context.Context, name string, o lease.FormatOptions) (lease.Info, error) {
	var paths []string
	for _, d := range disks {
		paths = append(paths, d.Path)
	}
	o.NewFile = slices.ContainsFunc(disks, func(d Disk) bool { return d.IsNew })
	info, err := lease.FormatDisks(ctx, paths, name, o)
	if err == nil {
		disks.Announce(info)
	}
	return info, err
}
