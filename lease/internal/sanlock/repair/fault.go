package repair

import (
	"errors"
	"fmt"
)

// Finding is check.Finding.
type Finding struct {
	Lockspace, Record string
	Path              string
	Offset            int64
	Problem           string
	Done, Steps       string
}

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

func (s *space) fault(at place, record, problem string) fault {
	return fault{Finding: Finding{Lockspace: s.name, Record: record, Path: at.Path, Offset: at.offset, Problem: problem}}
}

// manual is a fault that only the steps can repair.
func (s *space) manual(at place, record, problem, steps string) fault {
	f := s.fault(at, record, problem)
	f.Steps = steps
	return f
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

const (
	stepsNewer = "it may come from a newer leasefs or sanlock, and is never written; check it with that"
	stepsShort = "the storage is cut short; check that all of it is attached. If the rest is lost, " + stepsAnew
	stepsAnew  = "unmount on every host, and make a new lockspace with leasefs init --force; its tokens start again from 1"
)

const stepsTwins = "if they are disks of one resource, check each by itself; otherwise remove one while nobody holds either"

func sameName(other place) string {
	return fmt.Sprintf("%s at offset %d has the same name", other.Path, other.offset)
}
