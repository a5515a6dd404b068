package convert

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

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

func (s *sanlockSource) stage() (_ layout.Stage, c layout.Conversion, err error) {
	if s.area, err = s.read(); err != nil {
		return 0, c, err
	}
	r, retired := sanlock.RetirementOf(s.area)
	if !retired {
		return layout.InService, c, nil
	} else if c.Successor, c.Converter = r.Successor, r.Converter; r.Final {
		return layout.Retired, c, nil
	}
	return layout.Retiring, c, nil
}

func (s *sanlockSource) awaitSilence(ctx context.Context, o Options) error {
	if stage, _, err := s.stage(); err != nil || stage != layout.InService {
		return cmp.Or(err, errUsed)
	}
	return sanlock.AwaitSilence(ctx, env.Real{}, s.file, format.FormatOptions{Forget: o.Forget, Progress: o.Progress})
}

func (s *sanlockSource) checkUnchanged() error {
	now, err := s.read()
	if err == nil && !bytes.Equal(now, s.area) {
		return errUsed
	}
	return err
}

// mark changes the first slot first, since that tells of the others.
func (s *sanlockSource) mark(stage layout.Stage, c layout.Conversion) error {
	const first = ondisk.MaxSector
	s.area = sanlock.Retired(s.area, &sanlock.Retirement{Successor: c.Successor, Converter: c.Converter, Final: stage == layout.Retired})
	if err := s.file.Write(s.area[:first], 0, ioTimeout); err != nil {
		return err
	}
	return s.file.Write(s.area[first:], first, ioTimeout)
}

// unmark changes it last, and leaves alone the slot of a host that has joined.
func (s *sanlockSource) unmark(c layout.Conversion) error {
	stage, now, err := s.stage()
	if err != nil || stage != layout.InService && now != c {
		return err
	}
	undone := sanlock.Retired(s.area, nil)
	for at, size := len(undone), s.file.SectorSize(); at > 0 && err == nil; at -= size {
		if sector := undone[at-size : at]; !bytes.Equal(sector, s.area[at-size:at]) {
			err = s.file.Write(sector, int64(at-size), ioTimeout)
		}
	}
	return err
}

func (s *sanlockSource) joinTime() time.Duration {
	return delta.Timeouts{IO: time.Duration(max(1, ondisk.DecodeLeader(s.area).IOTimeout)) * time.Second}.Join()
}
