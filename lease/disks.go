package lease

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/convert"
	"github.com/leasefs/leasefs/lease/internal/discover"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
)

// Disk is one of a lockspace's.
type Disk struct {
	Path string
	// Problem is what was wrong with it at its last use, or nil.
	Problem error
}

// Disks tells of a native lockspace's without I/O. In sanlock's format there are none to tell of.
func (ls *Lockspace) Disks() (disks []Disk) {
	if replicated, ok := ls.format.(format.Replicated); ok {
		for _, d := range replicated.Disks() {
			disks = append(disks, Disk(d))
		}
	}
	return disks
}

// Replace puts the storage at newPath in the place of one of three or five disks, while hosts
// go on working. That must be blank, missing or the old disk itself, and every host must have
// it at that path or at one that it was given. If Replace is cut short the lockspace goes
// without either disk, and it can be called again. progress may be nil.
func (ls *Lockspace) Replace(ctx context.Context, oldPath, newPath string, progress func(message string)) error {
	if n, ok := ls.format.(*native.Lockspace); ok {
		return discover.Replace(ctx, n, oldPath, newPath, progress)
	}
	return cmp.Or(ls.Info().Problem, fmt.Errorf("%w: in sanlock's format a lockspace has one disk; leasefs convert moves it to others", ErrUnsupported))
}

// ConvertOptions say how to convert. The zero value keeps what the old lockspace had.
type ConvertOptions struct {
	// These are as in [FormatOptions].
	Hosts, Resources, SectorSize int
	IOTimeout, FenceTimeout      time.Duration
	// Forget is as in FormatOptions, and also covers the machine of a Convert that was cut short.
	// Salvage passes over what is damaged in a native lockspace, so that a name or a value may be lost or old.
	Forget, Salvage bool
	// Rename, if set, gives the new name for each in sanlock's format, which allows some
	// that the native one does not.
	Rename func(name string) string
	// Progress, if set, is told of each step and wait.
	Progress func(message string)
}

// Convert copies a lockspace of either format to one, three or five disks in the native one,
// with its names and values; tokens go on rising. The disks must be blank, or are made as
// files. It returns [ErrRefused] if a host lives. Afterwards the old storage grants nothing.
// If it is cut short nothing is lost, and it must be called again.
func Convert(ctx context.Context, from, to []string, o ConvertOptions) (Info, error) {
	info, err := convert.Run(ctx, from, to, convert.Options(o))
	return Info(info), err
}
