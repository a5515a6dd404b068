package native

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/member"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// Lockspace is a [format.Lockspace].
type Lockspace struct {
	// Directory is set if the lockspace was found in one.
	Directory Directory

	env     env.Env
	options format.Options
	turning env.Line      // to another catalogue
	readyAt time.Duration // for a join; see Plan.FinishNewFiles

	mu      sync.Mutex
	names   *catalogue
	joined  []*member.Member // whose holders may run; this keeps their reservations from the collector
	former  []*member.Member // whose holders have gone, but whose slots may still be shut
	rivalry error
}

// Directory is one of lockspaces.
type Directory interface {
	// CheckDirectory fails unless lockspaces can be made and removed there.
	CheckDirectory() error
	Relist()
}

// CheckOptions needs no lockspace.
func CheckOptions(o format.Options) error { return checkTimeouts(delta.Timeouts{IO: o.IOTimeout}) }

// Open takes what has been found of a lockspace's disks. With open, it goes on looking for the others.
func Open(e env.Env, found []store.Found, open store.Opener, o format.Options) (*Lockspace, error) {
	if err := CheckOptions(o); err != nil {
		return nil, err
	}
	for _, f := range found {
		o.IOTimeout = cmp.Or(o.IOTimeout, f.Label.Timeouts.IO)
	}
	// Exclusion does not depend on a limit for each I/O, so a short T need not fail a slow one.
	set, err := store.Open(e, found, open, max(o.IOTimeout, time.Second))
	if err != nil {
		return nil, err
	}
	ls := &Lockspace{env: e, options: o, names: newCatalogue(set)}
	if slices.ContainsFunc(found, func(f store.Found) bool { return f.Label.Fresh }) {
		ls.readyAt = e.Now() + newStorageDelay
	}
	return ls, nil
}

// last returns the catalogue without I/O.
func (ls *Lockspace) last() *catalogue {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.names
}

// current returns the catalogue, which after a restore starts afresh.
func (ls *Lockspace) current() (*catalogue, error) {
	if names := ls.last(); !names.set.WentBack() {
		return names, nil
	}
	err := ls.turning.Do(ls.env, func() error {
		if old := ls.last().set; old.WentBack() {
			set, err := old.Successor()
			if err != nil {
				return err
			}
			ls.mu.Lock()
			defer ls.mu.Unlock()
			ls.names = newCatalogue(set)
		}
		return nil
	})
	return ls.last(), err
}

// read runs fn once more if that has just come upon a restore.
func (ls *Lockspace) read(fn func(*catalogue) error) error {
	for first := true; ; first = false {
		names, err := ls.current()
		if err == nil {
			err = fn(names)
		}
		if !first || err == nil || !names.set.WentBack() {
			return err
		}
	}
}

func (ls *Lockspace) Info() format.Info {
	s := ls.last().set
	members := s.Config().Members
	first := max(0, slices.IndexFunc(members, func(d *store.Disk) bool { return d.File() != nil }))
	info := InfoOf(s.Lockspace, members[first].Path())
	info.IOTimeout, info.Problem = ls.options.IOTimeout, ls.problem()
	return info
}

// InfoOf describes a lockspace by its label.
func InfoOf(l layout.Lockspace, path string) format.Info {
	return format.Info{
		Name: l.Name, UUID: format.UUID(l.UUID), Format: format.Native, Hosts: l.Hosts, Resources: l.Resources, SectorSize: l.SectorSize,
		IOTimeout: l.Timeouts.IO, FenceTimeout: l.Timeouts.Fence, MaxName: layout.MaxName, Directories: true, Path: path,
	}
}

// SetRivalry says why other hosts might take the name for another lockspace, or with nil that they would not.
func (ls *Lockspace) SetRivalry(err error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.rivalry = err
}

func (ls *Lockspace) problem() error {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.rivalry
}

// Offer gives it a disk that has been found since.
func (ls *Lockspace) Offer(f store.Found) error { return ls.last().set.Offer(f) }

func (ls *Lockspace) Check() error {
	err := ls.last().set.CheckFiles()
	if errors.Is(err, files.ErrRemoved) {
		return fmt.Errorf("%w: %w", errs.ErrNotJoined, err)
	}
	return err
}

// Disks tells how each did at its last use.
func (ls *Lockspace) Disks() []format.Disk { return ls.last().set.Describe() }

// File returns that of a lockspace on one disk, or nil.
func (ls *Lockspace) File() *files.File {
	members := ls.last().set.Config().Members
	if file, ok := members[0].File().(*files.File); ok && len(members) == 1 {
		return file
	}
	return nil
}
