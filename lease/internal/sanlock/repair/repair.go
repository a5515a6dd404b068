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

	"github.com/leasefs/leasefs/lease/internal/env"
)

// Report is the outcome of a run.
type Report struct {
	Lockspaces, Resources int
	Findings              []Finding
}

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

// repairIndex repairs those of the faults that are still there, now that the index stands still.
func (s *space) repairIndex(due []*fault, w writer) error {
	now, err := s.surveyIndex()
	if err != nil {
		return err
	}
	for _, f := range due {
		if i := slices.IndexFunc(now, f.same); i < 0 {
			f.Steps = string(errChanged)
		} else if err := f.try(now[i], w); err != nil {
			return err
		}
	}
	return nil
}
