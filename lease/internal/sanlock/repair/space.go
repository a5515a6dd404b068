package repair

import (
	"cmp"
	"context"
	"fmt"
	"time"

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

func (s *space) fault(at place, record, problem string) fault {
	return fault{Finding: Finding{Lockspace: s.name, Record: record, Path: at.Path, Offset: at.offset, Problem: problem}}
}

// manual is a fault that only the steps can repair.
func (s *space) manual(at place, record, problem, steps string) fault {
	f := s.fault(at, record, problem)
	f.Steps = steps
	return f
}

const (
	stepsNewer = "it may come from a newer leasefs or sanlock, and is never written; check it with that"
	stepsShort = "the storage is cut short; check that all of it is attached. If the rest is lost, " + stepsAnew
	stepsAnew  = "unmount on every host, and make a new lockspace with leasefs init --force; its tokens start again from 1"
)
