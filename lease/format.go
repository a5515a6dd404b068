package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// formatTimeout limits each I/O of formatting, which moves whole areas.
const formatTimeout = 60 * time.Second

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
	file, ls, err := formatPath(ctx, path, name, o, Options{})
	if err != nil {
		return Info{}, err
	}
	defer file.Close()
	if o.NewFile {
		err = file.Publish()
	}
	return ls.info, err
}

// Create formats a new file and joins it before other hosts can see it, which
// spares the join delay; see [Host.Ready]. If path is taken the error is os.ErrExist.
func Create(ctx context.Context, path, name string, f FormatOptions, o Options, j JoinOptions) (*Lockspace, *Host, error) {
	f.NewFile = true
	file, ls, err := formatPath(ctx, path, name, f, o)
	if err != nil {
		return nil, nil, err
	}
	h, err := ls.joinAndPublish(ctx, file, j, func() error { return ls.adopt(file, path) })
	if err != nil {
		return nil, nil, err
	}
	return ls, h, nil
}

// joinAndPublish calls joined in between. After an error the file is closed and gone.
func (ls *Lockspace) joinAndPublish(ctx context.Context, file *blockio.File, j JoinOptions, joined func() error) (*Host, error) {
	h, err := ls.join(ctx, j, slots.Config{Private: true})
	if err == nil {
		if err = joined(); err == nil {
			err = file.Publish()
		}
		if h.readyAt = ls.env.Now() + newFileDelay; err != nil {
			h.Abandon(err)
		}
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return h, nil
}

func formatPath(ctx context.Context, path, name string, f FormatOptions, o Options) (*blockio.File, *Lockspace, error) {
	err := cmp.Or(
		checkName("lockspace name", name, MaxLockspaceName),
		checkSeconds("the I/O timeout", f.IOTimeout, time.Second, maxIOTimeout),
		o.check(),
	)
	if err != nil {
		return nil, nil, err
	}
	file, err := openToFormat(path, f.NewFile)
	if err != nil {
		return nil, nil, err
	}
	var ls *Lockspace
	if err = format(ctx, env.Real{}, file, file.Reserve, name, f); err == nil {
		ls, err = open(env.Real{}, file, o)
	}
	if err != nil {
		file.Close()
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, ls, nil
}

func openToFormat(path string, newFile bool) (*blockio.File, error) {
	if newFile {
		return blockio.Stage(path)
	}
	file, err := blockio.Open(path, blockio.Exclusive)
	if errors.Is(err, syscall.EBUSY) {
		err = fmt.Errorf("%s: %w: the device is mounted, or part of another device", path, ErrRefused)
	}
	return file, err
}

func format(ctx context.Context, e env.Env, dev blockio.Device, reserve func(off, size int64) error, name string, o FormatOptions) error {
	g, settings, err := o.resolve(e, dev)
	if err != nil {
		return err
	}
	size := rindex.FirstArea * g.Align
	if o.Force {
		err = awaitSilence(ctx, e, dev, o)
	} else {
		err = checkBlank(dev, g)
	}
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return err
	}
	if err := reserve(0, size); err != nil {
		return err
	}
	// The first sector makes the lockspace exist, so it goes first and comes last.
	area := ondisk.NewLockspace(g, name, settings.IOTimeout)
	settings.Encode(area[g.Align-g.Sectors(1):])
	if err := dev.Write(g.NewSector(), 0, formatTimeout); err != nil {
		return err
	}
	if err := rindex.Format(rindex.Storage{Device: dev, Geometry: g, Lockspace: name, Timeout: formatTimeout}, int(settings.Hosts)); err != nil {
		return err
	}
	if err := dev.Write(area[g.SectorSize:], g.Sectors(1), formatTimeout); err != nil {
		return err
	}
	return dev.Write(g.Sector(area, 0), 0, formatTimeout)
}

func (o FormatOptions) resolve(e env.Env, dev blockio.Device) (ondisk.Geometry, ondisk.Settings, error) {
	sectorSize := cmp.Or(o.SectorSize, physicalSectorSize(dev))
	if o.SectorSize == 0 && o.Align > ondisk.MiB {
		sectorSize = ondisk.MaxSector // the only size that goes with it
	}
	g, err := ondisk.NewGeometry(sectorSize, o.Align)
	hosts := cmp.Or(o.Hosts, DefaultHosts)
	switch least := (rindex.FirstArea + 1) * g.Align; {
	case err != nil:
	case g.SectorSize < dev.SectorSize():
		err = fmt.Errorf("%w: sector size %d is below the storage's %d", ErrInvalid, g.SectorSize, dev.SectorSize())
	case hosts < 1 || hosts > g.MaxHosts():
		err = fmt.Errorf("%w: %d hosts; geometry %v allows 1 to %d", ErrInvalid, hosts, g, g.MaxHosts())
	case dev.Capacity() < least:
		err = fmt.Errorf("%w: the device has %d bytes; with geometry %v one resource needs %d; %s", ErrUnsupported, dev.Capacity(), g, least, howToFit(dev))
	}
	uuid := slots.NewNonce(e)
	uuid[6], uuid[8] = uuid[6]&0x0f|0x40, uuid[8]&0x3f|0x80 // version 4
	timeout := cmp.Or(o.IOTimeout, defaultIOTimeout)
	return g, ondisk.Settings{UUID: uuid, Hosts: uint32(hosts), IOTimeout: uint16(timeout / time.Second)}, err
}

// physicalSectorSize keeps hosts out of each other's physical sectors, where a
// write that is torn by a loss of power would damage its neighbours.
func physicalSectorSize(dev blockio.Device) int {
	if disk, ok := dev.(interface{ PhysicalSectorSize() int }); ok {
		return disk.PhysicalSectorSize()
	}
	return dev.SectorSize()
}

func howToFit(dev blockio.Device) string {
	const least = (rindex.FirstArea + 1) * ondisk.MiB
	if dev.Capacity() < least {
		return fmt.Sprintf("no geometry fits in less than %d, so use a larger device", least)
	}
	return "use a larger device, or smaller areas with leasefs init --align 1M"
}
