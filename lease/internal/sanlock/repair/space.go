package repair

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

const (
	// readTimeout does not follow T, since nothing is decided by how long a read takes.
	readTimeout = time.Minute
	poll        = 100 * time.Millisecond
)

// Options are those of check.Options, which describes them. That is no alias, so
// that its fields show in the public documentation; its conversion keeps the two alike.
type Options struct {
	Save                   func(path string, offset int64, old []byte) error
	HighestToken           *uint64
	LongestIOTimeout       time.Duration
	SanlockWatchdogTimeout time.Duration
	Progress               func(message string)
}

// Volume is a file or a block device.
type Volume struct {
	Path   string
	Device blockio.Device
}

// place is where a record or an area begins.
type place struct {
	Volume
	offset int64
}

func (p place) plus(n int64) place { return place{p.Volume, p.offset + n} }

func (p place) wrap(err error) error { return fmt.Errorf("%s at offset %d: %w", p.Path, p.offset, err) }

func placeOf(s rindex.Site[Volume]) place { return place{s.Volume, s.Offset} }

// space is all that bears one lockspace's name.
type space struct {
	Options
	ctx  context.Context
	env  env.Env
	name string

	at       *place // nil if the lockspace is missing or cannot be read
	geometry ondisk.Geometry
	settings ondisk.Settings
	usual    delta.Timeouts
	hosts    *slots.Space
	index    *place
	unlisted []rindex.Site[Volume] // resources that were found by their leaders

	// From the latest survey.
	resources   int
	listed      map[string]place  // the resources of the index
	entries     int               // of the index, if it can be believed
	numHosts    int               // for a leader that no longer tells
	sanlock     bool              // a sanlock host may have been here
	generations map[uint64]uint64 // by host, the highest that a resource names

	members []*slots.Member
}

func (s *space) ours() bool { return s.settings.Hosts != 0 }

func (s *space) tell(format string, args ...any) {
	if s.Progress != nil {
		s.Progress(fmt.Sprintf("lockspace %q: ", s.name) + fmt.Sprintf(format, args...))
	}
}

func (s *space) pause() error { return env.Sleep(s.ctx, s.env, poll) }

// read returns zeros for what lies past the end, along with blockio.ErrPastEnd.
func (s *space) read(at place, size int64) ([]byte, error) {
	buf := make([]byte, size)
	if err := cmp.Or(context.Cause(s.ctx), at.Device.Read(buf, at.offset, readTimeout)); err != nil {
		return buf, at.wrap(err)
	}
	return buf, nil
}

// layout is that of the index, which must be there.
func (s *space) layout() rindex.Layout {
	storage := rindex.Storage{Device: s.index.Device, Geometry: s.geometry, Lockspace: s.name, Timeout: readTimeout}
	return rindex.Layout{Storage: storage, Offset: s.index.offset, Entries: s.entries}
}

// indexCovers counts the index's lease too.
func (s *space) indexCovers(at place) bool {
	x := s.index
	return x != nil && at.Device == x.Device && at.offset > x.offset && at.offset < s.layout().AreaOf(s.entries)
}

func (s *space) slotOf(id uint64) place { return s.at.plus(s.geometry.Sectors(int(id) - 1)) }
