package lease

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// Place is where an area begins.
type Place struct {
	Path   string
	Offset int64
}

// LockspaceAt says where a lockspace is.
type LockspaceAt struct {
	Name  string
	Place Place
}

// ResourceAt says where a resource is: on one to [MaxDisks] disks, no two of them
// one file. They must be all its disks: a part, or a mixture with others, gives
// [ErrDamaged]. A minority of them may be unavailable at first, and are opened once
// they can be. Joining marks several disks as a set, if formatting did not.
type ResourceAt struct {
	Lockspace, Name string
	Disks           []Place
}

// givenAreas are those that the sources place. They never change.
type givenAreas struct {
	lockspaces []site
	files      []*files.File                  // of the lockspaces
	resources  map[string]map[string]Resource // by lockspace and name
	taken      []takenArea
}

type takenArea struct {
	quorum.Disk
	by string
}

func (g *givenAreas) places(lockspace string) bool {
	return slices.ContainsFunc(g.lockspaces, func(s site) bool { return s.Lockspace == lockspace })
}

// take refuses an area that cannot be one, or overlaps another.
func (g *givenAreas) take(d quorum.Disk, by string) error {
	if sector := int64(d.Device.SectorSize()); d.Offset < 0 || d.Offset%sector != 0 {
		return fmt.Errorf("%w: %s is in %s, which is not a multiple of the %d-byte sector", ErrInvalid, by, describe(d), sector)
	}
	for _, other := range g.taken {
		if other.Device == d.Device && max(other.Offset-d.Offset, d.Offset-other.Offset) < ondisk.MiB {
			return fmt.Errorf("%w: %s and %s are given the same area: %s", ErrInvalid, other.by, by, describe(d))
		}
	}
	g.taken = append(g.taken, takenArea{d, by})
	return nil
}

// offsetsOn returns where r's copies on one device begin.
func (r Resource) offsetsOn(dev blockio.Device) (offsets []int64) {
	for _, d := range r.copies() {
		if r.includes(newResource(r.name, quorum.Disk{Device: dev, Offset: d.Offset})) {
			offsets = append(offsets, d.Offset)
		}
	}
	return offsets
}

// givenOffsets returns where given resources begin and end on the index's device.
// One that is not aligned lies in two areas.
func (ls *Lockspace) givenOffsets() (offsets []int64) {
	for _, r := range ls.names.given {
		for _, start := range r.offsetsOn(ls.index.Device) {
			offsets = append(offsets, start, start+ls.info.Align-1)
		}
	}
	return offsets
}

func (s *Storage) openGiven() error {
	s.given.resources = map[string]map[string]Resource{}
	for _, l := range s.sources.Lockspaces {
		if err := s.openGivenLockspace(l); err != nil {
			return err
		}
	}
	for _, r := range s.sources.Resources {
		if err := s.openGivenResource(r); err != nil {
			return err
		}
	}
	return nil
}

func (s *Storage) openGivenLockspace(l LockspaceAt) error {
	if s.given.places(l.Name) {
		return fmt.Errorf("%w: lockspace %q is given twice", ErrInvalid, l.Name)
	}
	file, err := s.files.Open(l.Place.Path)
	if err != nil {
		return err
	}
	at := site{file, rindex.Area{Kind: rindex.LockspaceArea, Offset: l.Place.Offset, Lockspace: l.Name}}
	if err := s.given.take(at.disk(), fmt.Sprintf("lockspace %q", l.Name)); err != nil {
		return err
	}
	// Damage is the lockspace's problem, but a wrong name or offset is the caller's.
	if _, err := s.openSite(at); errors.Is(err, ErrNotLockspace) {
		return err
	}
	if found, err := (rindex.Scanner{Device: file, Timeout: s.timeout()}).Probe(at.Offset); err == nil && found.Kind != rindex.LockspaceArea {
		return fmt.Errorf("%s: %w: that is in the middle of lockspace %q", describe(at.disk()), ErrNotLockspace, l.Name)
	}
	if s.given.lockspaces = append(s.given.lockspaces, at); !slices.Contains(s.given.files, file) {
		s.given.files = append(s.given.files, file)
	}
	return nil
}

func (s *Storage) openGivenResource(r ResourceAt) error {
	if err := cmp.Or(checkResourceName(r.Name), checkLength("lockspace name", r.Lockspace, ondisk.NameSize)); err != nil {
		return err
	}
	what := fmt.Sprintf("resource %q", r.Name)
	switch _, twice := s.given.resources[r.Lockspace][r.Name]; {
	case r.Lockspace == "":
		return fmt.Errorf("%w: %s is given no lockspace", ErrInvalid, what)
	case twice:
		return fmt.Errorf("%w: %s of lockspace %q is given twice", ErrInvalid, what, r.Lockspace)
	case len(r.Disks) < 1 || len(r.Disks) > MaxDisks:
		return fmt.Errorf("%w: %s is given %d disks; use 1 to %d", ErrInvalid, what, len(r.Disks), MaxDisks)
	}
	disks, err := s.openDisks(what, r.Disks)
	if err != nil {
		return err
	}
	if s.given.resources[r.Lockspace] == nil {
		s.given.resources[r.Lockspace] = map[string]Resource{}
	}
	s.given.resources[r.Lockspace][r.Name] = newResource(r.Name, disks...)
	return nil
}

func (s *Storage) openDisks(what string, places []Place) (disks []quorum.Disk, err error) {
	group, failures := new(files.Group), []error(nil)
	for i, p := range places {
		file, err := s.files.Open(p.Path)
		disk := quorum.Disk{Device: file, Offset: p.Offset}
		switch twice := slices.ContainsFunc(places[:i], func(o Place) bool { return o.Path == p.Path }); {
		case twice || err == nil && !group.Add(file):
			return nil, fmt.Errorf("%w: %s is given the same file twice, as %s; a majority of its disks must be one of different files", ErrInvalid, what, p.Path)
		case errors.Is(err, blockio.ErrNotStorage):
			return nil, err
		case err != nil:
			disk.Device, failures = s.files.Late(p.Path, group), append(failures, err)
		}
		if err := s.given.take(disk, what); err != nil {
			return nil, err
		}
		disks = append(disks, disk)
	}
	if 2*len(failures) >= len(places) {
		return nil, fmt.Errorf("%s: %w", what, errors.Join(failures...))
	}
	for _, err := range failures {
		s.report(fmt.Sprintf("%s goes without one of its %d disks until that can be opened: %v", what, len(places), err))
	}
	return disks, nil
}
