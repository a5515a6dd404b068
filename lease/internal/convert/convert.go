// Package convert copies a lockspace of either format to new, native storage, while no host uses it.
//
// At no point can both grant a lease, and one of them always has everything:
//
//	old: in service ──► retiring ──────────────────────► retired
//	new:                         filling ──► filled ─────────────► in service
//
// The mark "retiring" keeps out hosts and other conversions, and is taken as a delta lease
// is: written in time, and read back after a wait. Another run undoes it only once its maker has
// surely ended. The mark "retired" is never undone; another run only finishes.
package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/discover"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/quorum"
)

const ioTimeout = time.Minute

// Options are documented in package lease.
type Options struct {
	Hosts, Resources, SectorSize int
	IOTimeout, FenceTimeout      time.Duration
	Forget, Salvage              bool
	Rename                       func(name string) string
	Progress                     func(message string)
}

// conversion is one call of Run.
type conversion struct {
	Options
	from    []string
	opened  []blockio.Device
	old     source
	targets discover.Targets
}

// Run is lease.Convert.
func Run(ctx context.Context, from, to []string, o Options) (_ format.Info, err error) {
	if err := native.CheckDiskCount(len(to)); err != nil {
		return format.Info{}, err
	}
	if o.Progress == nil {
		o.Progress = func(string) {}
	}
	c := &conversion{Options: o, from: from}
	defer c.close()
	if c.old, err = c.openSource(); err != nil {
		return format.Info{}, err
	} else if c.targets, err = discover.OpenTargets(to, discover.IsMissing); err != nil {
		return format.Info{}, err
	}
	stage, earlier, err := c.old.stage()
	if err == nil && stage == layout.Retired {
		return c.finish(earlier)
	} else if err == nil && stage == layout.Retiring {
		err = c.startOver(earlier)
	}
	if err != nil {
		return format.Info{}, err
	}
	return c.run(ctx)
}

func (c *conversion) close() {
	for _, dev := range c.opened {
		dev.(*blockio.File).Close()
	}
	c.targets.Close()
}

// here stands for this machine, as far as it sees the same reservations.
func here() uint64 { return env.Real{}.Machine() ^ env.Real{}.Namespace() }

// reserve fails while the conversion to that successor runs here.
func reserve(successor [16]byte) (release func(), err error) {
	return env.Real{}.Reserve(fmt.Sprintf("%x/convert", successor))
}

func (c *conversion) startOver(earlier layout.Conversion) error {
	release, err := reserve(earlier.Successor)
	if err != nil {
		return fmt.Errorf("%w: another convert is at work on it", errs.ErrRefused)
	}
	defer release()
	if earlier.Converter == 0 && !c.Forget {
		return errOverrun
	} else if earlier.Converter != here() && !c.Forget {
		return fmt.Errorf("%w: a convert has begun on another machine; run it again there or, if that is switched off or restarted, add --forget", errs.ErrRefused)
	}
	written := slices.Clone(c.opened)
	for _, t := range c.targets {
		written = append(written, t.File)
	}
	if err := files.Drain(ioTimeout, written...); err != nil {
		return err
	} else if stage, now, err := c.old.stage(); err != nil || stage != layout.Retiring || now != earlier {
		return cmp.Or(err, errUsed) // it has only just ended
	}
	c.Progress("an earlier conversion was cut short; starting over")
	for _, t := range c.targets {
		if f := t.Examine(); f.Err == nil && f.Label.UUID == earlier.Successor && f.Label.Stage == layout.Filled {
			f.Label.Stage = layout.Filling
			if err := t.Write(f.Label.Encode(), 0, ioTimeout); err != nil {
				return err
			}
		}
	}
	return c.old.unmark(earlier)
}

func (c *conversion) run(ctx context.Context) (format.Info, error) {
	if err := c.awaitSilence(ctx); err != nil {
		return format.Info{}, err
	}
	plan, err := c.plan(ctx)
	if err != nil {
		return format.Info{}, err
	}
	release, err := reserve(plan.UUID)
	if err != nil {
		return format.Info{}, err
	}
	defer release()
	ours := layout.Conversion{Successor: plan.UUID, Converter: here()}
	if err := claim(c.old, ours); err != nil {
		return format.Info{}, err
	} else if err := c.copy(ctx, plan); err != nil {
		return format.Info{}, errors.Join(err, c.discard(plan), c.old.unmark(ours))
	} else if err := c.old.mark(layout.Retired, ours); err != nil {
		return format.Info{}, err
	}
	return plan.Info(), plan.Finish(context.WithoutCancel(ctx))
}

// awaitSilence returns once no host lives, with the old lockspace's state noted.
func (c *conversion) awaitSilence(ctx context.Context) error {
	for {
		if err := c.old.awaitSilence(ctx, c.Options); err != nil {
			return err
		} else if err := c.old.checkUnchanged(); err != errUsed { // or one has left meanwhile
			return err
		}
	}
}

// claim marks the old lockspace as retiring. A mark that took longer than others wait may
// have covered one that says "retired", so it stays, and is of no machine.
func claim(old source, ours layout.Conversion) error {
	began := time.Now()
	if err := old.checkUnchanged(); err != nil {
		return err
	} else if time.Since(began) > old.joinTime()/2 {
		return fmt.Errorf("%w; try again", blockio.ErrTimeout)
	}
	switch err := old.mark(layout.Retiring, ours); {
	case time.Since(began) >= old.joinTime():
		ours.Converter = 0
		return errors.Join(errOverrun, old.mark(layout.Retiring, ours))
	case err != nil:
		return errors.Join(err, old.unmark(ours))
	}
	return nil
}

var errOverrun = fmt.Errorf("%w: the storage stalled, so another convert may have finished unseen; if none has, run it again with --forget", errs.ErrRefused)

// copy touches the targets only once nobody else can have the old lockspace.
func (c *conversion) copy(ctx context.Context, plan *native.Plan) error {
	wait := c.old.joinTime()
	c.Progress(fmt.Sprintf("waiting %v, in case another has just come to the lockspace", wait))
	if err := env.Sleep(ctx, env.Real{}, wait); err != nil {
		return err
	} else if err := c.old.checkUnchanged(); err != nil {
		return err
	} else if err := c.checkBlank(plan); err != nil {
		return err
	} else if err := plan.FillContended(ctx); err != nil {
		return err
	} else if err := plan.Publish(); err != nil {
		return err
	} else if err := plan.Keep(); err != nil {
		return err
	}
	return c.old.checkUnchanged()
}

func (c *conversion) discard(plan *native.Plan) error {
	err := plan.Undo()
	for _, t := range c.targets {
		if t.IsOurs() {
			err = errors.Join(err, os.Remove(t.Path))
		}
	}
	return err
}

// finish puts the successor of a retired lockspace in service.
func (c *conversion) finish(earlier layout.Conversion) (format.Info, error) {
	disks := slices.DeleteFunc(slices.Clone(c.targets), func(t *discover.Target) bool { return t.Examine().Label.UUID != earlier.Successor })
	if len(disks) == 0 || !quorum.IsMajority(len(disks), len(disks[0].Examine().Label.Disks)) {
		return format.Info{}, fmt.Errorf("%w: %s was converted already, to the lockspace with UUID %s", errs.ErrNotLockspace, c.from[0], format.UUID(earlier.Successor))
	}
	err := c.old.mark(layout.Retired, earlier)
	for i := 0; i < len(disks) && err == nil; i++ {
		if f := disks[i].Examine(); f.Err == nil && (f.Label.Stage == layout.Filled || f.Label.Stage == layout.Filling) {
			// It was whole once, or nothing would be retired; startOver changes only the label.
			f.Label.Stage = layout.InService
			err = disks[i].Write(f.Label.Encode(), 0, ioTimeout)
		} else {
			err = f.Err
		}
	}
	return native.InfoOf(disks[0].Examine().Label.Lockspace, disks[0].Path), err
}
