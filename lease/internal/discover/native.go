package discover

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

func (s *Storage) opener(path string) (blockio.Device, error) {
	file, err := s.files.Open(path)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func isOfSeveral(f store.Found) bool { return f.Err == nil && len(f.Label.Disks) > 1 }

// isOther reports whether a path has led to something that could be mounted beside others.
func isOther(f store.Found) bool {
	return f.Magic == ondisk.DeltaMagic || f.Err == nil && !isOfSeveral(f) || errors.Is(f.Err, blockio.ErrNotStorage)
}

// Several returns read-only storage if the paths are one lockspace's disks, and otherwise nil.
func Several(paths []string) (*Storage, error) {
	s := newStorage(Sources{Paths: paths}, format.Options{ReadOnly: true})
	if err := s.openSeveral(); !s.several {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// openSeveral takes the paths for one lockspace's disks, if any leads to one of several. Only
// then may some be missing, blank or hung.
func (s *Storage) openSeveral() error {
	var paths []string
	for _, path := range s.sources.Paths {
		if path = files.Absolute(path); !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	if len(paths) < 2 {
		return nil
	}
	found := store.Probe(env.Real{}, paths, s.opener, s.timeout(), func(found []store.Found) bool {
		return store.HasMajority(found) || slices.ContainsFunc(found, isOther)
	})
	i := slices.IndexFunc(found, isOfSeveral)
	if i < 0 {
		return nil
	} else if j := slices.IndexFunc(found, isOther); j >= 0 {
		return errMixture(found[i], found[j].Path)
	} else if given := slices.Concat(s.sources.Lockspaces, s.sources.Resources); len(given) > 0 {
		return errMixture(found[i], "what -s and -r name")
	}
	ls, err := native.Open(env.Real{}, found, s.opener, s.options)
	if err == nil {
		s.spaces, s.several = []format.Lockspace{ls}, true
	}
	return err
}

func errMixture(f store.Found, other string) error {
	return fmt.Errorf("%w: %s is one of the %d disks of lockspace %q, and %s is not; mount different lockspaces apart",
		errs.ErrNotLockspace, f.Path, len(f.Label.Disks), f.Label.Name, other)
}

// Examine returns nil unless the file is a native disk, or one that was converted to
// that format. Those need no scan.
func Examine(file *files.File, timeout time.Duration) (*store.Found, error) {
	f := store.Examine(file.Path(), file, timeout)
	switch {
	case hangs(f.Err):
		return nil, f.Err
	case f.Magic == sanlock.RetiredMagic:
		f.Err = sanlock.ErrRetired
	case f.Magic != layout.Magic:
		return nil, nil // a scan gets past an unreadable first sector
	case f.Err == nil:
		f.Err = store.CheckStage(f.Label)
	}
	return &f, nil
}

// checkNamed returns why a native disk that was named, and not just found, is of no use.
func (s *Storage) checkNamed() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.volumes {
		switch {
		case v.native == nil || v.file.Listed():
		case v.native.Err != nil && len(s.spaces) == 0:
			return fmt.Errorf("%s: %w", v.file.Path(), v.native.Err)
		case isOfSeveral(*v.native):
			for _, ls := range s.spaces {
				if info := ls.Info(); info.Name != v.native.Label.Name {
					return errMixture(*v.native, info.Path)
				} else if info.Problem != nil {
					return info.Problem
				}
			}
		}
	}
	return nil
}

// keepsNative is keeps for that format, under s.mu.
func (s *Storage) keepsNative(ls *native.Lockspace) bool {
	file, uuid := ls.File(), ls.Info().UUID
	for _, v := range s.volumes {
		same := v.native != nil && v.native.Err == nil && format.UUID(v.native.Label.UUID) == uuid
		if same && file == nil || v.file == file {
			return same || !s.options.ReadOnly
		}
	}
	return !s.options.ReadOnly && (file == nil || !file.Listed())
}

// nativeOf opens the first lockspace among a group's disks, unless one is open.
func (s *Storage) nativeOf(g *group) (*native.Lockspace, error) {
	if ls := g.keptNative; ls != nil {
		for _, f := range g.disks {
			if isOfSeveral(f) {
				_ = ls.Offer(f) // its status tells
			}
		}
		return ls, nil
	}
	first := g.disks[0]
	own := slices.DeleteFunc(slices.Clone(g.disks), func(f store.Found) bool {
		return f.Device != first.Device && (f.Label.UUID != first.Label.UUID || !isOfSeveral(f))
	})
	ls, err := native.Open(env.Real{}, own, s.opener, s.options)
	if err == nil {
		ls.Directory = s
	}
	return ls, err
}

// mergeNative returns the lockspace of a group that has native disks. last had the name before, or is nil.
func (s *Storage) mergeNative(name string, g *group, last format.Lockspace) format.Lockspace {
	ls, err := s.nativeOf(g)
	if err != nil {
		if last != nil && isStandIn(last) && last.Info().Problem.Error() == err.Error() {
			return last
		}
		first := g.disks[0]
		info := format.Info{Name: name, UUID: format.UUID(first.Label.UUID), Path: first.Path, IOTimeout: cmp.Or(s.options.IOTimeout, first.Label.Timeouts.IO), Problem: err}
		return sanlock.StandIn(info, g.Geometry(), s.options)
	}
	ls.SetRivalry(cmp.Or(g.rivalry(name), s.given.checkNone(name)))
	return ls
}
