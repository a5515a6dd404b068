// Package quorum runs a step on the disks of one record, and goes on once most have
// done it. One disk is the usual case. It knows nothing of what a step reads or
// writes: merging the copies takes their meaning.
package quorum

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
)

// lag is how far a disk may fall behind the majority before it misses steps.
const lag = 50 * time.Millisecond

// Disk is where one copy of a record is.
type Disk struct {
	Device blockio.Device
	Offset int64
}

func (d Disk) String() string {
	if file, ok := d.Device.(interface{ Path() string }); ok {
		return fmt.Sprintf("%s at offset %d", file.Path(), d.Offset)
	}
	return fmt.Sprintf("offset %d", d.Offset)
}

// IsMajority reports whether some are most of all.
func IsMajority(some, all int) bool { return 2*some > all }

// Lanes keeps the steps on each disk in order, although callers do not wait for the
// slowest. All of a host's steps must share one. With nil they go disk by disk.
type Lanes struct {
	Env env.Env

	mu    sync.Mutex
	lanes map[Disk]*env.Line
}

// Outcome says which disks had answered when a step was decided, in that order.
type Outcome struct {
	Done   []int
	Flawed []int // these have bad bytes
}

// Run calls step with the number of each disk. Calls for those that are not in the
// outcome may still be running. The error is set unless most have succeeded.
func (l *Lanes) Run(disks []Disk, timeout time.Duration, step func(disk int) error) (Outcome, error) {
	t := &tally{disks: len(disks), decided: make(chan struct{})}
	if l == nil || len(disks) == 1 { // no disk is left behind
		for i := range disks {
			t.add(i, step(i))
		}
		return t.Outcome, t.err()
	}
	for i, d := range disks {
		place := l.join(d)
		l.Env.Go(func() {
			defer l.leave(d, place)
			if !env.Closed(place) {
				l.Env.Wait(timeout, place, t.decided)
				l.Env.Wait(lag, place)
			}
			if env.Closed(place) {
				t.add(i, step(i))
			} else {
				t.add(i, blockio.ErrPending)
			}
		})
	}
	l.Env.Wait(env.Forever, t.decided)
	return t.Outcome, t.err()
}

func (l *Lanes) join(d Disk) (place <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lanes == nil {
		l.lanes = map[Disk]*env.Line{}
	}
	if l.lanes[d] == nil {
		l.lanes[d] = new(env.Line)
	}
	return l.lanes[d].Join()
}

func (l *Lanes) leave(d Disk, place <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lanes[d].Leave(place) {
		delete(l.lanes, d)
	}
}

// tally collects the answers to one step.
type tally struct {
	disks   int
	decided chan struct{} // closed when most have succeeded, or all have answered

	mu sync.Mutex
	Outcome
	failures []error
}

func (t *tally) add(disk int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if env.Closed(t.decided) {
		return
	}
	if err == nil {
		t.Done = append(t.Done, disk)
	} else if t.failures = append(t.failures, err); errs.IsFlaw(err) {
		t.Flawed = append(t.Flawed, disk)
	}
	if IsMajority(len(t.Done), t.disks) || len(t.Done)+len(t.failures) == t.disks {
		close(t.decided)
	}
}

func (t *tally) err() error {
	if IsMajority(len(t.Done), t.disks) {
		return nil
	} else if t.disks == 1 {
		return t.failures[0]
	}
	// Bad bytes are the cause only if they leave no majority by themselves.
	failures := slices.DeleteFunc(slices.Clone(t.failures), errs.IsFlaw)
	if !IsMajority(len(failures)+len(t.Done), t.disks) {
		failures = t.failures
	}
	return fmt.Errorf("only %d of its %d disks work: %w", len(t.Done), t.disks, errors.Join(failures...))
}
