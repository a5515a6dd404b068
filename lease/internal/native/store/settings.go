package store

import (
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

// ReadSettings follows the highest record until a majority of its own disks shows no
// higher. One that is in doubt will do, since whoever replaces a disk commits one
// above it, and waits for all hosts to have that.
func (s *Set) ReadSettings() error {
	s.mu.Lock()
	shown := s.shown
	s.mu.Unlock()
	for sought := false; ; {
		c := s.Config()
		// Too few disks may be left of the old settings, but they tell of the new.
		copies, err := Run(s, c, Unordered, func(d *Disk) (Copy, error) { return d.Scan(layout.SettingsArea) })
		switch top := Merge(layout.SettingsArea, copies).Top(); {
		case top.Record.Version.Compare(c.Version) > 0:
			if _, err := s.Follow(top); err != nil && !s.hasMovedOn(top) {
				return err
			}
			sought = false
		case err == ErrChanged:
		case err != nil && !sought && s.awaitSeek():
			sought = true
		case err != nil:
			return err
		case c.Version == layout.RecordVersion{}:
			return fmt.Errorf("%w: lockspace %q has no settings", errs.ErrDamaged, s.Name)
		default:
			s.caughtUp(shown)
			return nil
		}
	}
}

// Follow adopts and returns the settings in a block's record.
func (s *Set) Follow(b Block) (layout.Settings, error) {
	data, err := s.Data(layout.SettingsArea, b)
	if err != nil {
		return layout.Settings{}, fmt.Errorf("the settings: %w", err)
	}
	settings, err := layout.DecodeSettings(data, s.label)
	if err == nil {
		s.Adopt(settings, b.Record.Version)
	}
	return settings, err
}

// hasMovedOn reports whether a record's data may have made way for a later one's.
func (s *Set) hasMovedOn(b Block) bool {
	copies, _ := Run(s, s.Config(), Unordered, func(d *Disk) (Copy, error) { return d.Scan(layout.SettingsArea) })
	return len(copies) > 0 && Merge(layout.SettingsArea, copies).Record() != b.Record
}

// Adopt takes settings, unless it has later ones.
func (s *Set) Adopt(settings layout.Settings, v layout.RecordVersion) {
	s.mu.Lock()
	if v.Compare(s.config.Version) > 0 {
		s.adopt(layout.Settings{Disks: slices.Clone(settings.Disks), Freed: slices.Clone(settings.Freed)}, v)
	}
	s.mu.Unlock()
	s.seek(0)
}

// awaitSeek reports whether it has found a disk that was missing.
func (s *Set) awaitSeek() bool {
	before, _ := s.countFound()
	if before == len(s.Config().Members) {
		return false
	}
	for _, done := range s.seek(0) {
		s.Env.Wait(env.Forever, done)
	}
	after, need := s.countFound()
	return after >= need
}

func (s *Set) isBehind() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shown.Compare(s.config.Version) > 0
}

// caughtUp gives up on a version that no majority shows, since its commit never finished.
func (s *Set) caughtUp(shown layout.RecordVersion) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shown == shown {
		s.shown = layout.RecordVersion{}
	}
}
