package discover

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// Place is where an area begins.
type Place struct {
	Path   string
	Offset int64
}

// Given is a lockspace, or with a Name a resource, that the caller has placed.
type Given struct {
	Lockspace, Name string
	Disks           []Place
}

// givenAreas are those that the sources place. They never change.
type givenAreas struct {
	lockspaces []site
	files      []*files.File                        // of the lockspaces
	resources  map[string]map[string]grant.Resource // by lockspace and name
	taken      []takenArea
}

type takenArea struct {
	quorum.Disk
	by string
}

func (g *givenAreas) places(lockspace string) bool {
	return slices.ContainsFunc(g.lockspaces, func(s site) bool { return s.Lockspace == lockspace })
}

// checkNone is for a native lockspace, where a given resource's name would lock something else.
func (g *givenAreas) checkNone(lockspace string) error {
	if len(g.resources[lockspace]) == 0 {
		return nil
	}
	return fmt.Errorf("%w: lockspace %q is in the native format, and only one in sanlock's can have resources on other storage", errs.ErrUnsupported, lockspace)
}

// take refuses an area that cannot be one, or overlaps another.
func (g *givenAreas) take(d quorum.Disk, by string) error {
	if sector := int64(d.Device.SectorSize()); d.Offset < 0 || d.Offset%sector != 0 {
		return fmt.Errorf("%w: %s is in %s, which is not a multiple of the %d-byte sector", errs.ErrInvalid, by, d.String(), sector)
	}
	for _, other := range g.taken {
		if other.Device == d.Device && max(other.Offset-d.Offset, d.Offset-other.Offset) < ondisk.MiB {
			return fmt.Errorf("%w: %s and %s are given the same area: %s", errs.ErrInvalid, other.by, by, d.String())
		}
	}
	g.taken = append(g.taken, takenArea{d, by})
	return nil
}

func (s *Storage) openGiven() error {
	s.given.resources = map[string]map[string]grant.Resource{}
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

var errNativeGiven = fmt.Errorf("%w: it is in the native format, which has no areas to name; give just its path", errs.ErrUnsupported)

func (s *Storage) openGivenLockspace(l Given) error {
	if s.given.places(l.Lockspace) {
		return fmt.Errorf("%w: lockspace %q is given twice", errs.ErrInvalid, l.Lockspace)
	}
	file, err := s.files.Open(l.Disks[0].Path)
	if err != nil {
		return err
	}
	if f, _ := Examine(file, s.timeout()); f != nil { // the open below tells of any trouble
		return fmt.Errorf("%s: %w", file.Path(), cmp.Or(f.Err, errNativeGiven))
	}
	at := site{Volume: file, Area: rindex.Area{Kind: rindex.LockspaceArea, Offset: l.Disks[0].Offset, Lockspace: l.Lockspace}}
	if err := s.given.take(diskOf(at), fmt.Sprintf("lockspace %q", l.Lockspace)); err != nil {
		return err
	}
	// Damage is the lockspace's problem, but a wrong name or offset is the caller's.
	if _, err := s.openSite(at); errors.Is(err, errs.ErrNotLockspace) {
		return err
	}
	if found, err := (rindex.Scanner{Device: file, Timeout: s.timeout()}).Probe(at.Offset); err == nil && found.Kind != rindex.LockspaceArea {
		return fmt.Errorf("%s: %w: that is in the middle of lockspace %q", diskOf(at).String(), errs.ErrNotLockspace, l.Lockspace)
	}
	if s.given.lockspaces = append(s.given.lockspaces, at); !slices.Contains(s.given.files, file) {
		s.given.files = append(s.given.files, file)
	}
	return nil
}

func (s *Storage) openGivenResource(r Given) error {
	if err := sanlock.CheckNames(r.Lockspace, r.Name); err != nil {
		return err
	}
	what := fmt.Sprintf("resource %q", r.Name)
	switch _, twice := s.given.resources[r.Lockspace][r.Name]; {
	case r.Lockspace == "":
		return fmt.Errorf("%w: %s is given no lockspace", errs.ErrInvalid, what)
	case twice:
		return fmt.Errorf("%w: %s of lockspace %q is given twice", errs.ErrInvalid, what, r.Lockspace)
	case len(r.Disks) < 1 || len(r.Disks) > grant.MaxDisks:
		return fmt.Errorf("%w: %s is given %d disks; use 1 to %d", errs.ErrInvalid, what, len(r.Disks), grant.MaxDisks)
	}
	disks, err := s.openDisks(what, r.Disks)
	if err != nil {
		return err
	}
	if s.given.resources[r.Lockspace] == nil {
		s.given.resources[r.Lockspace] = map[string]grant.Resource{}
	}
	s.given.resources[r.Lockspace][r.Name] = grant.NewResource(r.Name, disks...)
	return nil
}

func (s *Storage) openDisks(what string, places []Place) (disks []quorum.Disk, err error) {
	group, failures := new(files.Group), []error(nil)
	for i, p := range places {
		file, err := s.files.Open(p.Path)
		disk := quorum.Disk{Device: file, Offset: p.Offset}
		switch twice := slices.ContainsFunc(places[:i], func(o Place) bool { return o.Path == p.Path }); {
		case twice || err == nil && !group.Add(file):
			return nil, fmt.Errorf("%w: %s is given the same file twice, as %s; a majority of its disks must be one of different files", errs.ErrInvalid, what, p.Path)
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
		s.Report(fmt.Sprintf("%s goes without one of its %d disks until that can be opened: %v", what, len(places), err))
	}
	return disks, nil
}
