package convert

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/quorum"
)

// nativeSource is marked in its labels. A joiner writes its heartbeat and then reads those.
// A mark also lists the disks of the latest settings, which can no longer be read then.
type nativeSource struct {
	given []store.Found
	// members are those of the given disks that count, among all that have the IDs.
	members  []store.Found
	ids      []uint64
	settings layout.RecordVersion
	heads    map[uint64][]byte // each disk's label and heartbeats, as they should be now
}

// count goes by the disks of some settings.
func (s *nativeSource) count(ids []uint64, settings layout.RecordVersion) {
	s.ids, s.settings = ids, settings
	s.members = slices.DeleteFunc(slices.Clone(s.given), func(d store.Found) bool {
		return !slices.Contains(ids, d.Label.ID) || d.Label.Stage == layout.Filling || d.Label.Stage == layout.Filled
	})
}

// readHeads also brings the labels up to date.
func (s *nativeSource) readHeads() (map[uint64][]byte, error) {
	heads := map[uint64][]byte{}
	for i, d := range s.given {
		head := make([]byte, d.Label.HeartbeatAt(d.Label.Slots()))
		if err := d.Device.Read(head, 0, ioTimeout); err != nil {
			return nil, err
		}
		label, err := layout.DecodeLabel(head)
		if err != nil || label.Lockspace != d.Label.Lockspace || label.ID != d.Label.ID {
			return nil, fmt.Errorf("%s: %w", d.Path, cmp.Or(err, errUsed))
		}
		s.given[i].Label, heads[label.ID] = label, head
	}
	return heads, nil
}

func (s *nativeSource) stage() (stage layout.Stage, c layout.Conversion, err error) {
	if s.heads, err = s.readHeads(); err != nil {
		return 0, c, err
	}
	latest := slices.MaxFunc(s.given, func(a, b store.Found) int { return a.Label.Settings.Compare(b.Label.Settings) }).Label
	s.count(latest.Disks, latest.Settings)
	stage = layout.InService
	for _, d := range s.members {
		others := len(slices.DeleteFunc(slices.Clone(s.members), func(o store.Found) bool { return o.Label.Conversion == d.Label.Conversion }))
		switch {
		case d.Label.Stage == layout.Retiring:
			stage, c = layout.Retiring, d.Label.Conversion
		case d.Label.Stage != layout.Retired:
		case quorum.IsMajority(len(s.members)-others, len(s.ids)):
			return layout.Retired, d.Label.Conversion, nil
		case !quorum.IsMajority(others, len(s.ids)): // with one, it was undone while this disk was away
			return 0, c, fmt.Errorf("%w: %s was converted, and too few of the other disks tell whether that was finished; name them all", errs.ErrNotLockspace, d.Path)
		}
	}
	return stage, c, nil
}

// awaitSilence needs no word on late writes, which can reach only the old copy.
func (s *nativeSource) awaitSilence(ctx context.Context, o Options) error {
	if stage, _, err := s.stage(); err != nil || stage != layout.InService {
		return cmp.Or(err, errUsed)
	}
	set, err := store.Open(env.Real{}, s.given, nil, ioTimeout)
	if err != nil {
		return err
	}
	var ids []uint64
	for _, d := range set.Config().Disks {
		ids = append(ids, d.ID)
	}
	s.count(ids, set.Config().Version) // a majority, or the settings could not have been read
	return native.AwaitSilence(ctx, env.Real{}, s.members, true, o.Progress)
}

func (s *nativeSource) checkUnchanged() error {
	now, err := s.readHeads()
	if err == nil && slices.ContainsFunc(s.members, func(d store.Found) bool { return !bytes.Equal(now[d.Label.ID], s.heads[d.Label.ID]) }) {
		return errUsed
	}
	return err
}

func (s *nativeSource) mark(stage layout.Stage, c layout.Conversion) (err error) {
	for _, d := range s.members {
		d.Label.Stage, d.Label.Conversion, d.Label.Disks, d.Label.Settings = stage, c, s.ids, s.settings
		sector := d.Label.Encode()
		copy(s.heads[d.Label.ID], sector)
		err = errors.Join(err, d.Device.Write(sector, 0, ioTimeout))
	}
	return err
}

func (s *nativeSource) unmark(c layout.Conversion) (err error) {
	for _, d := range s.members {
		if d = store.Examine(d.Path, d.Device, ioTimeout); d.Err == nil && d.Label.Conversion == c {
			d.Label.Stage, d.Label.Conversion = layout.InService, layout.Conversion{}
			d.Err = d.Device.Write(d.Label.Encode(), 0, ioTimeout)
		}
		err = errors.Join(err, d.Err)
	}
	return err
}

// joinTime is for another convert alone.
func (s *nativeSource) joinTime() time.Duration {
	return max(2*time.Second, s.given[0].Label.Timeouts.Join())
}
