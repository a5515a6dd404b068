package convert

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// source is the hosts' part of the old lockspace.
type source interface {
	stage() (_ layout.Stage, successor [16]byte)
	mark(_ layout.Stage, successor [16]byte) error
	// awaitSilence returns once no host lives, and checkUnused fails if one has joined since.
	awaitSilence(context.Context, Options) error
	checkUnused() error
	// awaitJoiners follows the mark, and returns once any host that missed it shows.
	awaitJoiners(context.Context, delta.Timeouts, func(string)) error
}

var errUsed = fmt.Errorf("%w: a host has joined the lockspace meanwhile", errs.ErrRefused)

// openSource finds the lockspace at the start of some of the paths.
func openSource(paths []string) (_ source, closeAll func(), err error) {
	var opened []*blockio.File
	closeAll = func() {
		for _, file := range opened {
			file.Close()
		}
	}
	var disks []store.Found
	var trouble error
	for _, path := range paths {
		file, err := blockio.Open(path, blockio.ReadWrite)
		if trouble = cmp.Or(trouble, err); err != nil {
			continue
		}
		f := store.Examine(path, file, ioTimeout)
		if opened = append(opened, file); f.Magic == ondisk.DeltaMagic || f.Magic == sanlock.RetiredMagic {
			old := &sanlockSource{file: file}
			if old.area, err = old.read(); err != nil {
				closeAll()
			}
			return old, closeAll, err
		} else if f.Err != nil {
			trouble = cmp.Or(trouble, fmt.Errorf("%s: %w", path, f.Err))
		} else if !slices.ContainsFunc(disks, func(o store.Found) bool { return o.Label.ID == f.Label.ID }) {
			disks = append(disks, f)
		}
	}
	mixed := slices.ContainsFunc(disks, func(f store.Found) bool { return f.Label.Lockspace != disks[0].Label.Lockspace })
	if !mixed && store.HasMajority(disks) {
		return &nativeSource{disks: disks}, closeAll, nil
	}
	closeAll()
	if len(disks) > 0 {
		trouble = errors.Join(fmt.Errorf("%w: name the disks of one lockspace, and at least most of them", errs.ErrNotLockspace), trouble)
	}
	return nil, nil, trouble
}

// nativeSource is marked in its labels. A joiner writes its heartbeat and then reads those.
type nativeSource struct {
	disks []store.Found
	quiet [][]byte // each one's heartbeats
}

func (s *nativeSource) stage() (stage layout.Stage, successor [16]byte) {
	for _, d := range s.disks {
		if d.Label.Stage > stage {
			stage, successor = d.Label.Stage, d.Label.Successor
		}
	}
	marked := slices.DeleteFunc(slices.Clone(s.disks), func(d store.Found) bool { return d.Label.Successor != successor })
	if stage == layout.Retired && !quorum.IsMajority(len(marked), len(s.disks[0].Label.Disks)) {
		return layout.Retiring, successor // that conversion was undone while this disk was away
	}
	return stage, successor
}

func (s *nativeSource) mark(stage layout.Stage, successor [16]byte) (err error) {
	for _, d := range s.disks {
		if d.Label.Stage != layout.Filling && d.Label.Stage != layout.Filled {
			d.Label.Stage, d.Label.Successor = stage, successor
			err = errors.Join(err, d.Device.Write(d.Label.Encode(), 0, ioTimeout))
		}
	}
	return err
}

func (s *nativeSource) read() (heartbeats [][]byte, err error) {
	for _, d := range s.disks {
		sectors := make([]byte, d.Label.Sectors(d.Label.Slots()))
		heartbeats, err = append(heartbeats, sectors), errors.Join(err, d.Device.Read(sectors, d.Label.HeartbeatAt(0), ioTimeout))
	}
	return heartbeats, err
}

// awaitSilence needs no word on late writes, which can reach only the old copy.
func (s *nativeSource) awaitSilence(ctx context.Context, o Options) error {
	for {
		var err error
		if s.quiet, err = s.read(); err == nil {
			err = native.AwaitSilence(ctx, env.Real{}, s.disks, true, o.Progress)
		}
		if err != nil {
			return err
		} else if err := s.checkUnused(); err != errUsed { // or one has left meanwhile
			return err
		}
	}
}

func (s *nativeSource) checkUnused() error {
	now, err := s.read()
	if err == nil && !slices.EqualFunc(now, s.quiet, bytes.Equal) {
		return errUsed
	}
	return err
}

func (*nativeSource) awaitJoiners(context.Context, delta.Timeouts, func(string)) error { return nil }

// sanlockSource is marked in every slot.
type sanlockSource struct {
	file *blockio.File
	area []byte // as it should be now
}

func (s *sanlockSource) read() ([]byte, error) {
	area := make([]byte, ondisk.MaxSector)
	if err := s.file.Read(area, 0, ioTimeout); err != nil {
		return nil, err
	}
	g, err := ondisk.DecodeLeader(sanlock.Retired(area, nil)).Geometry()
	if err != nil {
		return nil, err
	}
	area = make([]byte, g.Align)
	return area, s.file.Read(area, 0, ioTimeout)
}

func (s *sanlockSource) stage() (layout.Stage, [16]byte) {
	switch r, retired := sanlock.RetirementOf(s.area); {
	case retired && r.Final:
		return layout.Retired, r.Successor
	case retired:
		return layout.Retiring, r.Successor
	}
	return layout.InService, [16]byte{}
}

// mark changes the first slot first, and undoes that last, since it tells of the others.
func (s *sanlockSource) mark(stage layout.Stage, successor [16]byte) (err error) {
	const first = ondisk.MaxSector
	if stage != layout.InService {
		s.area = sanlock.Retired(s.area, &sanlock.Retirement{Successor: successor, Final: stage == layout.Retired})
		if err := s.file.Write(s.area[:first], 0, ioTimeout); err != nil {
			return err
		}
		return s.file.Write(s.area[first:], first, ioTimeout)
	}
	now, err := s.read()
	if err != nil {
		return err
	}
	// A host may have joined, so its slot is left alone.
	s.area = sanlock.Retired(now, nil)
	for at, size := len(now), s.file.SectorSize(); at > 0 && err == nil; at -= size {
		if sector := s.area[at-size : at]; !bytes.Equal(sector, now[at-size:at]) {
			err = s.file.Write(sector, int64(at-size), ioTimeout)
		}
	}
	return err
}

func (s *sanlockSource) awaitSilence(ctx context.Context, o Options) error {
	for {
		var err error
		if s.area, err = s.read(); err == nil {
			err = sanlock.AwaitSilence(ctx, env.Real{}, s.file, format.FormatOptions{Forget: o.Forget, Progress: o.Progress})
		}
		if err != nil {
			return err
		} else if err := s.checkUnused(); err != errUsed { // or one has left meanwhile
			return err
		}
	}
}

func (s *sanlockSource) checkUnused() error {
	now, err := s.read()
	if err == nil && !bytes.Equal(now, s.area) {
		return errUsed
	}
	return err
}

func (s *sanlockSource) awaitJoiners(ctx context.Context, t delta.Timeouts, progress func(string)) error {
	t.IO = max(t.IO, time.Duration(ondisk.DecodeLeader(s.area).IOTimeout)*time.Second)
	progress(fmt.Sprintf("waiting %v, in case a host was just joining", t.Join()))
	return env.Sleep(ctx, env.Real{}, t.Join())
}
