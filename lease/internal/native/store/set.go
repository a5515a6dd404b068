// Package store is a native lockspace's disks, as one process sees them. It finds them,
// runs steps on a majority, reads areas, and judges hosts by their heartbeats. By itself
// it only reads.
package store

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/quorum"
)

// Set is what has been learnt of the disks since they were opened. After a restore
// that is all wrong, and it makes way for another.
type Set struct {
	layout.Lockspace
	Env env.Env
	// Timeout limits each I/O.
	Timeout time.Duration
	// Opened is when, by Env.
	Opened time.Duration

	label   layout.Label // that it was opened by
	finder  *finder
	lanes   quorum.Lanes
	reads   atomic.Int64
	salvage atomic.Pointer[func(error)]

	mu       sync.Mutex
	disks    []*Disk // all that have been heard of
	config   *Config
	shown    layout.RecordVersion // the highest settings in any heartbeat, until those have been read
	peers    []peer
	recover  time.Duration // until when nothing is granted
	vanished bool
}

// Config is one version of the settings. It never changes.
type Config struct {
	layout.Settings
	Version layout.RecordVersion
	// Members go with Settings.Disks.
	Members []*Disk
}

// Config returns the latest that has been read.
func (s *Set) Config() *Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.config
}

// adopt runs under s.mu.
func (s *Set) adopt(settings layout.Settings, v layout.RecordVersion) {
	s.config = &Config{Settings: settings, Version: v}
	for _, listed := range settings.Disks {
		d := &Disk{set: s, headErr: ErrOut}
		if listed.ID != 0 {
			d = s.disk(listed.ID)
		}
		d.mu.Lock()
		if len(d.files) == 0 {
			d.path = listed.Path
		}
		d.mu.Unlock()
		s.config.Members = append(s.config.Members, d)
	}
}

// disk runs under s.mu.
func (s *Set) disk(id uint64) *Disk {
	if i := slices.IndexFunc(s.disks, func(d *Disk) bool { return d.ID == id }); i >= 0 {
		return s.disks[i]
	}
	d := &Disk{ID: id, set: s, headErr: errNotFound, seen: make([]layout.Stamp, s.Slots()), readAt: slices.Repeat([]time.Duration{delta.Never}, s.Slots())}
	d.blocks, s.disks = make([]atomic.Pointer[lastBlock], s.Slots()), append(s.disks, d)
	return d
}

// ErrChanged says that a step was run under settings that are no longer the latest.
var ErrChanged = errors.New("the lockspace's settings have changed")

// Unordered is the lane of a step that only reads.
const Unordered = -1

// Run calls step for each disk, and returns once a majority has succeeded; the other
// calls may go on. On each disk, steps with the same lane run one after another, so
// a lane is the offset that they write. It returns the results of those that had succeeded.
func Run[T Result](s *Set, c *Config, lane int64, step func(*Disk) (T, error)) (results []T, err error) {
	lane = s.share(lane)
	disks, all := make([]quorum.Disk, len(c.Members)), make([]T, len(c.Members))
	for i, d := range c.Members {
		disks[i] = quorum.Disk{Device: d, Offset: lane}
	}
	outcome, err := s.lanes.Run(disks, s.Timeout, func(i int) (err error) {
		if all[i], err = step(c.Members[i]); err != nil && len(disks) > 1 {
			err = fmt.Errorf("%s: %w", c.Members[i].Path(), err)
		}
		return err
	})
	for _, i := range outcome.Done {
		results = append(results, all[i])
	}
	// Whoever replaces a disk takes our word that no step counts the old one any more.
	if s.Config() != c {
		return results, ErrChanged
	} else if err != nil {
		s.Seek()
	}
	return results, err
}

// share has steps take turns in a few lanes, which bounds the threads that a hung disk takes
// before any call has timed out. Renewals and joins keep their own.
func (s *Set) share(lane int64) int64 {
	const bits, spread = 7, 0x9e3779b97f4a7c15
	switch first := s.BlockAt(0, 0); {
	case lane == Unordered:
		return -1 - s.reads.Add(1)%(1<<bits)
	case lane >= first:
		return first + int64(uint64(lane)*spread>>(64-bits))
	}
	return lane
}

// Result is what a step can return from one disk.
type Result interface {
	*Disk | []byte | Copy | []Copy | Entrances | layout.Block
}

// Step is Run under the latest settings, for a step that may be repeated.
func Step[T Result](s *Set, lane int64, step func(*Disk) (T, error)) ([]T, error) {
	for {
		if s.isBehind() {
			_ = s.ReadSettings() // if that fails, so will the step
		}
		if results, err := Run(s, s.Config(), lane, step); err != ErrChanged {
			return results, err
		}
	}
}

// briefly is how long a disk is waited for when a majority would do, but all would do better.
const briefly = 100 * time.Millisecond

// askBriefly returns the results of the reads that succeed in that time.
func askBriefly[T Result](s *Set, disks []*Disk, read func(*Disk) (T, error)) (results []T) {
	all, failures, calls := make([]T, len(disks)), make([]error, len(disks)), []<-chan struct{}(nil)
	for i, d := range disks {
		calls = append(calls, s.Env.Go(func() { all[i], failures[i] = read(d) }))
	}
	until := s.Env.Now() + briefly
	for i, done := range calls {
		if s.Env.Wait(max(until-s.Env.Now(), time.Millisecond), done); env.Closed(done) && failures[i] == nil {
			results = append(results, all[i])
		}
	}
	return results
}

// Each calls step for each disk that answers, and waits for them all. The error is set
// unless that has succeeded on a majority. Nothing else may be writing those sectors.
func (s *Set) Each(step func(*Disk) error) error {
	members := s.Config().Members
	// After a mount or an outage, the last disk is often only a moment behind.
	askBriefly(s, slices.DeleteFunc(slices.Clone(members), (*Disk).answers), func(d *Disk) (*Disk, error) { return d, d.ReadHead() })
	failures, calls := make([]error, len(members)), []<-chan struct{}(nil)
	for i, d := range members {
		if failures[i] = d.Problem(); d.answers() {
			calls = append(calls, s.Env.Go(func() { failures[i] = step(d) }))
		}
	}
	for _, done := range calls {
		s.Env.Wait(env.Forever, done)
	}
	if failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); quorum.IsMajority(len(members)-len(failures), len(members)) {
		return nil
	}
	return errors.Join(failures...)
}

// Ruin returns why other hosts may not see our claims: so many disks were restored,
// wiped or removed that the rest are no majority.
func (s *Set) Ruin() error {
	s.mu.Lock()
	members, vanished := s.config.Members, s.vanished
	s.mu.Unlock()
	if vanished {
		return fmt.Errorf("a claim has vanished: %w", errs.ErrWentBack)
	}
	sound, ruins := 0, []error(nil)
	for _, d := range members {
		if err := d.Ruin(); err != nil {
			ruins = append(ruins, err)
		} else if d.ID != 0 {
			sound++
		}
	}
	if quorum.IsMajority(sound, len(members)) {
		return nil
	}
	return errors.Join(ruins...)
}

// Vanished says that a majority lacks what a majority was given, though no heartbeat has gone back.
func (s *Set) Vanished() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.vanished = true
}

// WentBack reports whether the Set has to make way for another.
func (s *Set) WentBack() bool { return errors.Is(s.Ruin(), errs.ErrWentBack) }

// Salvage has scans pass over damage and tell of it, or with nil fail again. No host may be joined.
func (s *Set) Salvage(tell func(error)) { s.salvage.Store(&tell) }

// PassesOver reports whether an error is damage that Salvage has asked to be told of.
func (s *Set) PassesOver(err error) bool {
	tell := s.salvage.Load()
	if tell == nil || *tell == nil || !errs.IsFlaw(err) {
		return false
	}
	(*tell)(err)
	return true
}
