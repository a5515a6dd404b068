// Package repair finds damaged records, and rewrites those that it safely can
// while other hosts go on working.
//
// Each write is one that the protocol survives even if it lands late, or is made
// under something that keeps the sector's other writers out:
//
//   - A slot is written once it has not changed for its owner's 8T + W.
//   - A dblock is written by joining as its host.
//   - A leader gets a state that it has had, or that can no longer be undone.
//   - The index is written under its lease.
//   - Anything else is written while every host is gone, and sooner than one can join.
//
// Any area may be one of a resource's several disks, of which the others are not seen.
package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// Volume is a file or a block device.
type Volume struct {
	Path   string
	Device blockio.Device
}

// Options are those of check.Options, which describes them. That is no alias, so
// that its fields show in the public documentation; its conversion keeps the two alike.
type Options struct {
	Save                   func(path string, offset int64, old []byte) error
	HighestToken           *uint64
	LongestIOTimeout       time.Duration
	SanlockWatchdogTimeout time.Duration
	Progress               func(message string)
}

// Finding is check.Finding.
type Finding struct {
	Lockspace, Record string
	Path              string
	Offset            int64
	Problem           string
	Done, Steps       string
}

// Report is the outcome of a run.
type Report struct {
	Lockspaces, Resources int
	Findings              []Finding
}

// place is where a record or an area begins.
type place struct {
	Volume
	offset int64
}

func (p place) plus(n int64) place { return place{p.Volume, p.offset + n} }

func (p place) wrap(err error) error { return fmt.Errorf("%s at offset %d: %w", p.Path, p.offset, err) }

func placeOf(s rindex.Site[Volume]) place { return place{s.Volume, s.Offset} }

// cover is what a repair runs under, in the order in which they are made.
type cover int

const (
	ownCover   cover = iota // it sees to that itself
	indexLease              // the index's lease, or in another's lockspace an empty one
	nobodyThere
)

// fault is a finding, and the way to repair it.
type fault struct {
	Finding
	// evidence differs between two sightings unless the record has stood still.
	evidence string
	// passing says that a change to the index looks like this for a moment.
	passing bool
	cover   cover
	repair  func(writer) (done string, err error) // nil if only Steps can
}

func (f fault) same(g fault) bool {
	return f.Path == g.Path && f.Offset == g.Offset && f.Problem == g.Problem && f.evidence == g.evidence
}

// refusal says why a repair is not safe now, and what to do about that.
type refusal string

func (r refusal) Error() string { return string(r) }

const errChanged = refusal("it changed during the repair; run check again")

// passes bounds the rounds of a repair. One repaired record can show the next:
// a slot, then a leader, then the index.
const passes = 4

// Run checks the volumes, and with Options.Save repairs them. After an error the
// report still tells what was done.
func Run(ctx context.Context, e env.Env, volumes []Volume, o Options) (Report, error) {
	jobs, err := discover(ctx, e, volumes, o)
	r := Report{Lockspaces: len(jobs)}
	for _, j := range jobs {
		if err == nil {
			var findings []Finding
			if findings, err = j.run(); err != nil {
				err = fmt.Errorf("lockspace %q: %w", j.name, err)
			}
			r.Findings, r.Resources = append(r.Findings, findings...), r.Resources+j.resources
		}
	}
	return r, err
}

func (j *job) run() (findings []Finding, err error) {
	for pass := 1; ; pass++ {
		faults, err := j.lastingFaults()
		if err == nil && j.Save != nil && pass <= passes {
			err = j.repair(faults)
		}
		var left []Finding
		for _, f := range faults {
			if f.Done != "" {
				findings = append(findings, f.Finding)
			} else {
				f.Steps = cmp.Or(f.Steps, "run check with --repair")
				left = append(left, f.Finding)
			}
		}
		if err != nil || len(left) == len(faults) {
			return append(findings, left...), err
		}
	}
}

// lastingFaults returns what two surveys agree on, with the end of any change
// to the index between them.
func (j *job) lastingFaults() ([]fault, error) {
	first, err := j.survey()
	if err != nil || len(first) == 0 {
		return nil, err
	}
	if slices.ContainsFunc(first, func(f fault) bool { return f.passing }) {
		if settled, err := j.awaitIndex(); err != nil {
			return nil, err
		} else if !settled {
			j.tell("a live host is still changing the index, so that was not compared with the areas")
			first = slices.DeleteFunc(first, func(f fault) bool { return f.passing })
		}
	}
	if err := j.pause(); err != nil {
		return nil, err
	}
	second, err := j.survey()
	return slices.DeleteFunc(second, func(f fault) bool { return !slices.ContainsFunc(first, f.same) }), err
}

func (j *job) survey() ([]fault, error) {
	j.resources = 0
	clear(j.generations)
	faults := slices.Clone(j.standing)
	for _, part := range []func() ([]fault, error){j.surveySlots, j.surveyIndex, j.surveyUnlisted} {
		found, err := part()
		if err != nil {
			return nil, err
		}
		faults = append(faults, found...)
	}
	return faults, nil
}

// repair fills in Done or Steps of each fault.
func (j *job) repair(faults []fault) (err error) {
	defer func() { err = errors.Join(err, j.leave()) }()
	for _, c := range []cover{ownCover, indexLease, nobodyThere} {
		var due []*fault
		for i := range faults {
			if f := &faults[i]; f.repair != nil && f.cover == c {
				due = append(due, f)
			}
		}
		switch {
		case len(due) == 0:
		case j.unrepairable != nil:
			err = j.unrepairable
		case c == ownCover:
			for _, f := range due {
				if err := f.try(*f, writer{space: j.space}); err != nil {
					return err
				}
			}
		default:
			err = j.withIndex(c, func(w writer) error { return j.repairIndex(due, w) })
		}
		if r, refused := errors.AsType[refusal](err); refused {
			for _, f := range due {
				f.Steps = string(r)
			}
			err = nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// try runs the repair of a sighting of f. A refusal is an outcome, not an error.
func (f *fault) try(sighting fault, w writer) (err error) {
	f.Done, err = sighting.repair(w)
	if err != nil {
		f.Done = ""
	}
	if r, refused := errors.AsType[refusal](err); refused {
		f.Steps, err = string(r), nil
	}
	return err
}
