package native

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sort"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// Defaults of a new lockspace.
const (
	DefaultResources = 16_000
	// oneDiskTTL rides out a failover of the storage, which several disks need not wait for.
	oneDiskTTL, severalDisksTTL = 140 * time.Second, 15 * time.Second
)

// newStorageDelay is how long a new lockspace takes to appear. It may stand in for one that
// was just removed or wiped, whose holders are killed once their hosts have noticed.
const newStorageDelay = 2 * time.Second

// Plan is a lockspace that is yet to be written.
type Plan struct {
	layout.Lockspace
	env     env.Env
	targets []Target
	began   time.Duration
	records map[layout.Area]record
	disks   []*filling
}

type record struct {
	life     uint64
	standing layout.Standing
	data     []byte
}

// NewPlan checks the options against the targets, and writes nothing.
func NewPlan(e env.Env, targets []Target, name string, o format.FormatOptions) (*Plan, error) {
	usual := delta.ForTTL(oneDiskTTL)
	if len(targets) > 1 {
		usual = delta.ForTTL(severalDisksTTL)
	}
	p := &Plan{env: e, targets: targets, began: e.Now(), records: map[layout.Area]record{}}
	p.Name, p.Floor, p.Timeouts = name, 1, delta.Timeouts{IO: cmp.Or(o.IOTimeout, usual.IO), Fence: cmp.Or(o.FenceTimeout, usual.Fence)}
	binary.LittleEndian.PutUint64(p.UUID[:], e.Random())
	binary.LittleEndian.PutUint64(p.UUID[8:], e.Random())
	p.UUID = format.Version4(p.UUID)
	if err := cmp.Or(CheckDiskCount(len(targets)), format.CheckLockspaceName(name), checkTimeouts(p.Timeouts)); err != nil {
		return nil, err
	}
	for _, t := range targets {
		if err := checkDiskPath(t.Path); err != nil {
			return nil, err
		}
	}
	return p, p.fit(o)
}

// CheckDiskCount is for a new lockspace.
func CheckDiskCount(n int) error {
	if n%2 == 0 || n > layout.MaxDisks {
		return fmt.Errorf("%w: %d disks; use 1, 3 or 5, since a lockspace needs a majority of them", errs.ErrInvalid, n)
	}
	return nil
}

func checkDiskPath(path string) error {
	if len(path) > layout.MaxPath {
		return fmt.Errorf("%w: a disk's path is %d bytes; the limit is %d", errs.ErrTooLong, len(path), layout.MaxPath)
	}
	return nil
}

// fit chooses the geometry.
func (p *Plan) fit(o format.FormatOptions) error {
	g := layout.Geometry{SectorSize: o.SectorSize, Hosts: cmp.Or(o.Hosts, format.DefaultHosts), Resources: cmp.Or(o.Resources, DefaultResources)}
	smallest, capacity, logical := "", int64(math.MaxInt64), 0
	for _, t := range p.targets {
		if logical = max(logical, t.Device.SectorSize()); o.SectorSize == 0 {
			g.SectorSize = max(g.SectorSize, format.PhysicalSectorSize(t.Device))
		}
		if t.Device.Capacity() < capacity {
			smallest, capacity = t.Path, t.Device.Capacity()
		}
	}
	switch {
	case o.Align != 0:
		return fmt.Errorf("%w: only sanlock's format has an alignment", errs.ErrInvalid)
	case g.SectorSize != layout.MinSector && g.SectorSize != layout.MaxSector:
		return fmt.Errorf("%w: sector size %d; use 512 or 4096", errs.ErrInvalid, g.SectorSize)
	case g.SectorSize < logical:
		return fmt.Errorf("%w: sector size %d is below the storage's %d", errs.ErrInvalid, g.SectorSize, logical)
	case g.Hosts < 1 || g.Hosts > layout.MaxHosts:
		return fmt.Errorf("%w: %d hosts; use 1 to %d", errs.ErrInvalid, g.Hosts, layout.MaxHosts)
	case g.Resources < 1 || g.Resources > layout.MaxResources:
		return fmt.Errorf("%w: %d resources; use 1 to %d", errs.ErrInvalid, g.Resources, layout.MaxResources)
	}
	fit := sort.Search(g.Resources, func(n int) bool {
		return layout.Geometry{SectorSize: g.SectorSize, Hosts: g.Hosts, Resources: n + 1}.Size() > capacity
	})
	if o.Resources == 0 {
		g.Resources = max(1, fit)
	}
	if p.Geometry = g; fit < g.Resources {
		return fmt.Errorf("%w: %s has %d bytes, which is room for %d resources; with %d hosts, %d need %d; use a larger device, or fewer hosts or resources",
			errs.ErrUnsupported, smallest, capacity, fit, g.Hosts, g.Resources, g.Size())
	}
	return nil
}

// Item is a resource or a directory that a lockspace begins with.
type Item struct {
	Name     string
	Dir      bool
	Standing layout.Standing
	layout.Contents
}

// Load has the lockspace begin with some items, each after its directory. Their tokens will be above highest.
func (p *Plan) Load(items []Item, highest uint64) error {
	const headroom = 1 << 40
	if highest > layout.MaxBallot-headroom {
		return fmt.Errorf("%w: a token is %d, and the native format keeps them below 2^53", errs.ErrUnsupported, highest)
	}
	p.Floor = highest + 1
	buckets, dirs := map[layout.Area][]layout.Entry{}, map[string]bool{"": true}
	for _, item := range items {
		bucket := p.BucketOf(item.Name)
		index := len(buckets[bucket])
		dir, base := split(item.Name)
		if err := checkPath(item.Name); err != nil {
			return err
		} else if dirs[item.Name] = item.Dir; !dirs[dir] {
			return fmt.Errorf("%w: name %q has a slash, and there is no such directory", errs.ErrInvalid, item.Name)
		} else if index == p.Width() || len(items) > p.Resources {
			return fmt.Errorf("%w: there are %d names, and room for %d; ask for more resources", errs.ErrFull, len(items), p.Resources)
		} else if len(item.Value) > p.SectorSize {
			return fmt.Errorf("%w: the value of %q is %d bytes, and the new lockspace has room for %d; give it 4096-byte sectors",
				errs.ErrTooLong, item.Name, len(item.Value), p.SectorSize)
		} else if find(buckets[bucket], item.Name) >= 0 {
			return fmt.Errorf("%w: two resources would have the name %q", errs.ErrInvalid, item.Name)
		}
		buckets[bucket] = append(buckets[bucket], layout.Entry{Index: index, Dir: item.Dir, Life: p.Floor, Parent: layout.DirectoryOf(dir), Name: base})
		if len(item.Value) > 0 || item.Standing != (layout.Standing{}) {
			p.records[p.Named(bucket, index)] = record{p.Floor, item.Standing, item.Encode()}
		}
	}
	for bucket, entries := range buckets {
		p.records[bucket] = record{data: layout.EncodeBucket(entries)}
	}
	return nil
}

// Fill overwrites the targets with a lockspace that no host will join yet.
func (p *Plan) Fill(ctx context.Context) error {
	if err := p.begin(); err != nil {
		return err
	}
	return p.fill(ctx)
}

// FillContended is Fill for storage that others may have found blank too. The last to
// label the first disk goes on, and the rest write nothing more.
func (p *Plan) FillContended(ctx context.Context) error {
	lost, err := p.contend(ctx)
	if err == nil && lost > 0 {
		lost, err = p.contend(ctx) // the others have given up by now
	}
	if err != nil {
		return err
	} else if lost >= 0 {
		return errContended(p.disks[lost].Path)
	}
	return p.fill(ctx)
}

// contend labels the disks, waits, and returns firstLost.
func (p *Plan) contend(ctx context.Context) (lost int, err error) {
	// A rival may have just cleared a disk.
	if err := p.begin(); err != nil && !errors.Is(err, errs.ErrNotLockspace) {
		return 0, err
	} else if err := env.Sleep(ctx, p.env, newStorageDelay); err != nil {
		return 0, err
	}
	return p.firstLost()
}

// firstLost returns the first disk whose label is no longer ours, or -1.
func (p *Plan) firstLost() (int, error) {
	for i, f := range p.disks {
		if now := store.Examine(f.Path, f.Device, fillTimeout); now.Err != nil && !errors.Is(now.Err, errs.ErrNotLockspace) {
			return 0, fmt.Errorf("%s: %w", f.Path, now.Err)
		} else if now.Label.ID != f.label.ID {
			return i, nil
		}
	}
	return -1, nil
}

func errContended(path string) error {
	return fmt.Errorf("%s: %w: someone else is formatting it", path, errs.ErrRefused)
}

func (p *Plan) firstVersion() layout.RecordVersion {
	return layout.RecordVersion{Ballot: p.Floor, Count: 1}
}

// begin clears the targets, and labels them.
func (p *Plan) begin() error {
	label, settings := layout.Label{Lockspace: p.Lockspace, Settings: p.firstVersion()}, layout.Settings{Freed: make([]layout.Freed, p.Slots())}
	for _, t := range p.targets {
		id := newID(p.env)
		label.Disks, settings.Disks = append(label.Disks, id), append(settings.Disks, layout.Disk{ID: id, Path: t.Path})
	}
	p.disks, p.records[layout.SettingsArea] = nil, record{data: settings.Encode()}
	for i, t := range p.targets {
		label.ID = label.Disks[i]
		// Most of a disk is buffers, which count only by a record's checksum.
		prepare := func(size int64) error { return cmp.Or(t.File.Clear(p.BlockAt(p.Areas(), 0)), t.File.Extend(size)) }
		p.disks = append(p.disks, beginFilling(t, label, prepare))
	}
	p.began = p.env.Now()
	return cmp.Or(failures(p.disks), p.checkDistinct())
}

func (p *Plan) fill(ctx context.Context) error {
	for _, f := range p.disks {
		// Written zeros keep a full file system from failing a renewal.
		f.write(make([]byte, p.Sectors(p.Slots())), p.HeartbeatAt(0))
		f.putEntrances(func(int) store.Entrance {
			return store.Entrance{Knock: layout.Knock{Generation: 1}, Door: layout.Door{Generation: 1, Open: true}}
		})
		for a := layout.Area(0); a < p.Areas() && ctx.Err() == nil; a++ {
			if r, ok := p.records[a]; ok {
				record := layout.Record{Version: p.firstVersion(), Author: p.Floor, Life: r.life, Standing: r.standing, Data: layout.Data{Size: len(r.data), Sum: layout.Sum(r.data)}}
				f.putData(r.data, p.DataAt(a, 0, 0))
				f.put(&layout.Block{Stamp: layout.Stamp{Count: 1}, Ballot: p.Floor, Record: record}, p.BlockAt(a, 0))
			}
		}
	}
	return cmp.Or(failures(p.disks), context.Cause(ctx))
}

// checkDistinct reads each label back, since two paths can lead to one disk in many ways.
func (p *Plan) checkDistinct() error {
	for _, f := range p.disks {
		found := store.Examine(f.Path, f.Device, fillTimeout)
		if found.Err != nil {
			return fmt.Errorf("%s: %w", f.Path, found.Err)
		}
		for _, other := range p.disks {
			if other != f && other.label.ID == found.Label.ID {
				return errors.Join(ErrSameDisk(f.Path, other.Path), p.Undo())
			}
		}
	}
	return nil
}

// ErrSameDisk is the error for two paths that lead to one.
func ErrSameDisk(a, b string) error {
	return fmt.Errorf("%w: %s and %s are the same disk; a majority must be one of different disks", errs.ErrInvalid, a, b)
}

// Undo leaves the targets blank, unless they have become another lockspace's.
func (p *Plan) Undo() (err error) {
	for _, f := range p.disks {
		if now := store.Examine(f.Path, f.Device, fillTimeout); now.Err != nil || now.Label.UUID == p.UUID {
			err = errors.Join(err, f.File.Clear(p.Size()))
		}
	}
	return err
}

// Publish gives new files their names ahead of Finish, so that they outlast this process.
func (p *Plan) Publish() (err error) {
	for _, f := range p.disks {
		err = cmp.Or(err, f.File.Publish())
	}
	p.began = p.env.Now() // only now can the hosts of a file that had the name notice
	return err
}

// Keep marks the disks as the only ones with what they hold.
func (p *Plan) Keep() error {
	if lost, err := p.firstLost(); err != nil {
		return err
	} else if lost >= 0 {
		return errContended(p.disks[lost].Path)
	}
	for _, f := range p.disks {
		f.stage(layout.Filled)
	}
	return failures(p.disks)
}

// Finish puts the lockspace in service.
func (p *Plan) Finish(ctx context.Context) error {
	if err := env.Sleep(ctx, p.env, p.began+newStorageDelay-p.env.Now()); err != nil {
		return errors.Join(err, p.Undo())
	}
	for _, f := range p.disks {
		if err := f.finish(); err != nil {
			return err
		}
	}
	return nil
}

// FinishNewFiles is Finish for files that have no name yet. One may take that of a file that
// was renamed, whose hosts notice only then. So the delay comes last, and joiners keep it too.
func (p *Plan) FinishNewFiles() error {
	for _, f := range p.disks {
		f.label.Fresh = true
		if err := f.finish(); err != nil {
			return err
		}
	}
	_ = env.Sleep(context.Background(), p.env, newStorageDelay) // that context never ends
	for _, f := range p.disks {
		if now := store.Examine(f.Path, f.Device, fillTimeout); now.Err == nil && now.Label.ID == f.label.ID && now.Label.Stage == layout.InService {
			f.label.Fresh = false
			f.stage(layout.InService)
		}
	}
	return failures(p.disks)
}

// Info describes the lockspace.
func (p *Plan) Info() format.Info { return InfoOf(p.Lockspace, p.targets[0].Path) }
