package store

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/quorum"
)

const (
	// lateDisk is how long the other disks are waited for, once enough have answered.
	lateDisk = 200 * time.Millisecond
	// seekPeriod is how often disks that are in trouble are looked for.
	seekPeriod = time.Second
)

// Opener opens the storage at a path. For one file it always returns the same device.
type Opener func(path string) (blockio.Device, error)

// Found is what a path led to. With Err, only Path and perhaps Device are set.
type Found struct {
	Path   string
	Device blockio.Device
	Label  layout.Label
	Err    error
	// Magic is how it begins, in any format.
	Magic uint32
}

// Examine reads a device's label.
func Examine(path string, dev blockio.Device, timeout time.Duration) Found {
	f, sector := Found{Path: path, Device: dev}, make([]byte, dev.SectorSize())
	if f.Err = dev.Read(sector, 0, timeout); f.Err == nil || errors.Is(f.Err, blockio.ErrPastEnd) {
		f.Label, f.Err = layout.DecodeLabel(sector)
		f.Magic = binary.LittleEndian.Uint32(sector)
	}
	return f
}

func (open Opener) examine(path string, timeout time.Duration) Found {
	dev, err := open(path)
	if err != nil {
		return Found{Path: path, Err: err}
	}
	return Examine(path, dev, timeout)
}

// Probe examines the paths side by side. Once enough says so of those that have answered,
// it does not wait long for the rest.
func Probe(e env.Env, paths []string, open Opener, timeout time.Duration, enough func([]Found) bool) []Found {
	var mu sync.Mutex
	var answered env.Bell
	found, left := make([]Found, len(paths)), len(paths)
	for i, path := range paths {
		found[i] = Found{Path: path, Err: blockio.ErrTimeout}
		e.Go(func() {
			f := open.examine(path, timeout)
			mu.Lock()
			found[i], left = f, left-1
			mu.Unlock()
			answered.Ring()
		})
	}
	for until := time.Duration(0); ; {
		answered.Take()
		mu.Lock()
		soFar, all := slices.Clone(found), left == 0
		mu.Unlock()
		if until == 0 && enough(soFar) {
			until = e.Now() + lateDisk
		}
		if all || until != 0 && e.Now() >= until {
			return soFar
		} else if until == 0 {
			e.Wait(env.Forever, answered.C())
		} else {
			e.Wait(until-e.Now(), answered.C())
		}
	}
}

// HasMajority reports whether most of a lockspace's disks are among those found.
func HasMajority(found []Found) bool {
	labelled := slices.DeleteFunc(slices.Clone(found), func(f Found) bool { return f.Err != nil })
	return len(labelled) > 0 && quorum.IsMajority(len(labelled), len(labelled[0].Label.Disks))
}

// finder looks for the disks that are missing, failing or new.
type finder struct {
	open  Opener // nil if there is nowhere to look
	paths []string

	mu       sync.Mutex
	soughtAt map[string]time.Duration // by path
	failures map[string]error         // likewise
}

// Open takes what has been found of one lockspace, and reads its settings. It goes on
// looking at the paths, with open if that is set.
func Open(e env.Env, found []Found, open Opener, timeout time.Duration) (*Set, error) {
	newest, err := chooseLabel(found)
	if err != nil {
		return nil, err
	}
	f := &finder{open: open, soughtAt: map[string]time.Duration{}, failures: map[string]error{}}
	for _, at := range found {
		f.paths = append(f.paths, at.Path)
	}
	s := newSet(e, newest, f, timeout)
	var absent []error
	for _, at := range found {
		if at.Err = s.Offer(at); at.Err != nil && len(found) == 1 {
			return nil, fmt.Errorf("%s: %w", at.Path, at.Err)
		} else if at.Err != nil {
			absent = append(absent, fmt.Errorf("%s: %w", at.Path, at.Err))
		}
	}
	if err = s.ReadSettings(); err == nil {
		return s, nil
	} else if have, need := s.countFound(); have < need {
		err = withMissing(fmt.Errorf("%w: lockspace %q needs %d of its %d disks, and has %d", errs.ErrNotLockspace, s.Name, need, len(newest.Disks), have), absent)
	}
	return nil, err
}

// chooseLabel returns the one that knows the latest disks.
func chooseLabel(found []Found) (layout.Label, error) {
	var newest Found
	for i, f := range found {
		if f.Err != nil {
			continue
		}
		for _, o := range found[:i] {
			switch {
			case o.Err != nil:
			case o.Label.Lockspace != f.Label.Lockspace:
				return layout.Label{}, fmt.Errorf("%w: %s and %s are disks of different lockspaces, %q (%s) and %q (%s)",
					errs.ErrNotLockspace, o.Path, f.Path, o.Label.Name, format.UUID(o.Label.UUID), f.Label.Name, format.UUID(f.Label.UUID))
			case o.Label.ID == f.Label.ID && o.Device != f.Device:
				return layout.Label{}, fmt.Errorf("%w: %s and %s are the same disk of lockspace %q, or one is a copy; name only one of them",
					errs.ErrDamaged, o.Path, f.Path, f.Label.Name)
			}
		}
		if newest.Device == nil || f.Label.Settings.Compare(newest.Label.Settings) > 0 {
			newest = f
		}
	}
	if newest.Device == nil {
		return layout.Label{}, fmt.Errorf("%s: %w", found[0].Path, found[0].Err)
	}
	return newest.Label, nil
}

func (s *Set) countFound() (have, need int) {
	members := s.Config().Members
	for _, d := range members {
		if d.File() != nil {
			have++
		}
	}
	return have, len(members)/2 + 1
}

// withMissing wraps only what may pass by itself. One disk's other trouble is not the lockspace's.
func withMissing(err error, absent []error) error {
	if len(absent) == 0 {
		return fmt.Errorf("%w; name the others too", err)
	}
	for _, why := range absent {
		if !errors.Is(why, errs.ErrUnfinished) {
			why = errors.New(why.Error())
		}
		err = fmt.Errorf("%w; %w", err, why)
	}
	return err
}

func newSet(e env.Env, l layout.Label, f *finder, timeout time.Duration) *Set {
	s := &Set{Lockspace: l.Lockspace, Env: e, Timeout: timeout, Opened: e.Now(), label: l, finder: f, lanes: quorum.Lanes{Env: e}, peers: make([]peer, l.Slots())}
	settings := layout.Settings{Freed: make([]layout.Freed, l.Slots())}
	for _, id := range l.Disks {
		settings.Disks = append(settings.Disks, layout.Disk{ID: id})
	}
	for i := range s.peers {
		s.peers[i].watch.ReadAt = delta.Never
	}
	s.adopt(settings, layout.RecordVersion{})
	return s
}

// Successor returns a Set that knows only where the disks are, after a restore. Holders whose
// claims have vanished may run on until their time is up, so it grants nothing meanwhile.
func (s *Set) Successor() (*Set, error) {
	next := newSet(s.Env, s.label, s.finder, s.Timeout)
	s.mu.Lock()
	disks, longest := slices.Clone(s.disks), s.Timeouts
	for _, p := range s.peers {
		longest = longest.AtLeast(p.beat.Timeouts)
	}
	s.mu.Unlock()
	for _, d := range disks {
		d.mu.Lock()
		n := next.disk(d.ID)
		if n.path, n.files = d.path, slices.Clone(d.files); len(n.files) > 0 {
			n.headErr = errUnread
		}
		d.mu.Unlock()
	}
	next.recover = s.Env.Now() + longest.Dead() + delta.RenewalPeriod
	return next, next.ReadSettings()
}

// Offer has a device stand for the disk whose label it has, unless that disk is at work.
func (s *Set) Offer(f Found) (err error) {
	defer func() {
		s.finder.mu.Lock()
		defer s.finder.mu.Unlock()
		s.finder.failures[f.Path] = err
	}()
	if f.Err != nil {
		return f.Err
	} else if err := s.checkLabel(f.Label, f.Label.ID); err != nil {
		return err
	} else if f.Device.SectorSize() > s.SectorSize {
		return fmt.Errorf("%w: the lockspace has %d-byte sectors, and the storage has %d; attach it with %[2]d-byte sectors",
			errs.ErrUnsupported, s.SectorSize, f.Device.SectorSize())
	}
	if err := s.readEnd(f.Device); errors.Is(err, blockio.ErrPastEnd) {
		return fmt.Errorf("%w: it is shorter than the %d bytes that its lockspace needs", errs.ErrDamaged, s.Size())
	} else if err != nil {
		return err
	}
	s.mu.Lock()
	d := s.disk(f.Label.ID)
	s.mu.Unlock()
	inUse := d.File() == f.Device
	d.mu.Lock()
	defer d.mu.Unlock()
	if !inUse && d.headErr != nil && d.headErr != errUnread && !errors.Is(d.headErr, errs.ErrWentBack) {
		d.path, d.files, d.headErr = f.Path, append(d.files, f.Device), errUnread
	}
	return nil
}

// Seek looks for the disks that are in trouble, in the background.
func (s *Set) Seek() { s.seek(seekPeriod) }

// seek passes over the paths that it has looked at lately. Each result is closed when a look has ended.
func (s *Set) seek(lately time.Duration) (looks []<-chan struct{}) {
	f, c := s.finder, s.Config()
	if f.open == nil || len(c.Members) == 1 || !slices.ContainsFunc(c.Members, func(d *Disk) bool { return d.ID != 0 && !d.answers() }) {
		return nil
	}
	paths := slices.Clone(f.paths)
	for i, d := range c.Members {
		// Of the disks that our label knows, we use only those that we were given.
		if path := c.Disks[i].Path; d.ID != 0 && !d.answers() && !slices.Contains(s.label.Disks, d.ID) && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, path := range paths {
		inUse := slices.ContainsFunc(c.Members, func(d *Disk) bool { return d.answers() && d.Path() == path })
		if at, ever := f.soughtAt[path]; !inUse && (!ever || s.Env.Now()-at >= lately) {
			f.soughtAt[path] = s.Env.Now()
			looks = append(looks, s.Env.Go(func() { _ = s.Offer(f.open.examine(path, s.Timeout)) })) // the disk stays in trouble
		}
	}
	return looks
}

// Examine looks at any path.
func (s *Set) Examine(path string) Found {
	if s.finder.open == nil {
		return Found{Path: path, Err: errNotFound}
	}
	return s.finder.open.examine(path, s.Timeout)
}

// Describe tells how each disk did at its last use. One that is missing is taken to be
// at a path that has led to no other.
func (s *Set) Describe() (disks []format.Disk) {
	c, f := s.Config(), s.finder
	spare := slices.DeleteFunc(slices.Clone(f.paths), func(path string) bool {
		return slices.ContainsFunc(c.Members, func(d *Disk) bool { return d.Path() == path })
	})
	for _, d := range c.Members {
		disk := format.Disk{Path: d.Path(), Problem: d.Problem()}
		if d.File() == nil && !slices.Contains(f.paths, disk.Path) && len(spare) > 0 && (d.ID == 0 || slices.Contains(s.label.Disks, d.ID)) {
			disk.Path, spare = spare[0], spare[1:]
		}
		f.mu.Lock()
		if disk.Problem == errNotFound {
			disk.Problem = cmp.Or(f.failures[disk.Path], errNotFound)
		} else if disk.Problem == errUnread {
			disk.Problem = nil
		}
		f.mu.Unlock()
		disks = append(disks, disk)
	}
	return disks
}
