// Package convert copies a lockspace of either format to new, native storage, while no host uses it.
//
// At no point can both grant a lease, and one of them always has everything:
//
//	old: in service ──────────► retiring ───────────► retired
//	new:            filling ────────────► filled ─────────────► in service
//
// If it is cut short before the old is retired, it starts over. After that it only finishes.
package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/discover"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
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
	old     source
	targets discover.Targets
}

// Run is lease.Convert.
func Run(ctx context.Context, from, to []string, o Options) (format.Info, error) {
	if err := native.CheckDiskCount(len(to)); err != nil {
		return format.Info{}, err
	}
	if o.Progress == nil {
		o.Progress = func(string) {}
	}
	old, closeOld, err := openSource(from)
	if err != nil {
		return format.Info{}, err
	}
	defer closeOld()
	targets, err := discover.OpenTargets(to, discover.IsMissing)
	if err != nil {
		return format.Info{}, err
	}
	defer targets.Close()
	c := &conversion{o, from, old, targets}
	stage, successor := old.stage()
	if stage == layout.Retired {
		return c.finish(successor)
	} else if stage == layout.Retiring {
		o.Progress("an earlier conversion was cut short; starting over")
		if err := c.startOver(successor); err != nil {
			return format.Info{}, err
		}
	}
	return c.run(ctx)
}

func (c *conversion) startOver(successor [16]byte) error {
	for _, t := range c.targets {
		if f := t.Examine(); f.Err == nil && f.Label.UUID == successor && f.Label.Stage == layout.Filled {
			f.Label.Stage = layout.Filling
			if err := t.Write(f.Label.Encode(), 0, ioTimeout); err != nil {
				return err
			}
		}
	}
	return c.old.mark(layout.InService, [16]byte{})
}

func (c *conversion) run(ctx context.Context) (format.Info, error) {
	if err := c.old.awaitSilence(ctx, c.Options); err != nil {
		return format.Info{}, err
	}
	plan, err := c.plan(ctx)
	if err != nil {
		return format.Info{}, err
	}
	if err = plan.Fill(ctx); err == nil {
		err = c.retire(ctx, plan)
	}
	if err != nil {
		return format.Info{}, errors.Join(err, c.discard(plan))
	}
	if err := c.old.mark(layout.Retired, plan.UUID); err != nil {
		return format.Info{}, err
	}
	return plan.Info(), plan.Finish(context.WithoutCancel(ctx))
}

// retire leaves the old lockspace in service unless no host has come to it since it was read.
func (c *conversion) retire(ctx context.Context, plan *native.Plan) error {
	if err := cmp.Or(c.old.checkUnused(), plan.Publish()); err != nil {
		return err
	}
	err := c.old.mark(layout.Retiring, plan.UUID)
	if err == nil {
		err = c.old.awaitJoiners(ctx, plan.Timeouts, c.Progress)
	}
	if err == nil {
		err = c.old.checkUnused()
	}
	if err == nil {
		err = plan.Keep()
	}
	if err != nil {
		return errors.Join(err, c.old.mark(layout.InService, [16]byte{}))
	}
	return nil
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
func (c *conversion) finish(successor [16]byte) (format.Info, error) {
	disks := slices.DeleteFunc(slices.Clone(c.targets), func(t *discover.Target) bool { return t.Examine().Label.UUID != successor })
	if len(disks) == 0 || !quorum.IsMajority(len(disks), len(disks[0].Examine().Label.Disks)) {
		return format.Info{}, fmt.Errorf("%w: %s was converted already, to the lockspace with UUID %s", errs.ErrNotLockspace, c.from[0], format.UUID(successor))
	}
	err := c.old.mark(layout.Retired, successor)
	for i := 0; i < len(disks) && err == nil; i++ {
		if f := disks[i].Examine(); f.Label.Stage == layout.Filled {
			f.Label.Stage = layout.InService
			err = disks[i].Write(f.Label.Encode(), 0, ioTimeout)
		} else {
			err = f.Err
		}
	}
	return native.InfoOf(disks[0].Examine().Label.Lockspace, disks[0].Path), err
}

// plan reads all of the old lockspace, and writes nothing.
func (c *conversion) plan(ctx context.Context) (*native.Plan, error) {
	storage, err := discover.Discover(ctx, discover.Sources{Paths: c.from, Report: c.Progress}, format.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer storage.Close()
	spaces := storage.Lockspaces()
	if len(spaces) != 1 {
		return nil, fmt.Errorf("%w: the storage has %d lockspaces; convert one at a time", errs.ErrInvalid, len(spaces))
	}
	old, info := spaces[0], spaces[0].Info()
	if err := cmp.Or(storage.Unread(), info.Problem); err != nil {
		return nil, err
	}
	items, highest, err := c.read(ctx, old)
	if err != nil {
		return nil, err
	}
	plan, err := c.targets.Plan(info.Name, c.formatOptions(info, len(items)))
	if err != nil {
		return nil, err
	}
	for _, t := range c.targets {
		if err := t.CheckBlank(plan.Size()); err != nil {
			return nil, err
		}
	}
	c.Progress(fmt.Sprintf("copying %d names", len(items)))
	return plan, plan.Load(items, highest)
}

// formatOptions keep what the old lockspace had, and leave room for as many names again.
func (c *conversion) formatOptions(old format.Info, names int) format.FormatOptions {
	o := format.FormatOptions{
		Hosts: cmp.Or(c.Hosts, old.Hosts), Resources: c.Resources, SectorSize: c.SectorSize,
		IOTimeout: cmp.Or(c.IOTimeout, old.IOTimeout), FenceTimeout: cmp.Or(c.FenceTimeout, old.FenceTimeout, delta.DefaultFence),
	}
	if most := max(old.Resources, 2*names); o.Resources == 0 && most > native.DefaultResources {
		o.Resources = min(most, layout.MaxResources)
	}
	return o
}

func (c *conversion) read(ctx context.Context, old format.Lockspace) (items []native.Item, highest uint64, err error) {
	ls, isNative := old.(*native.Lockspace)
	if isNative {
		if c.Salvage {
			ls.Salvage(onceEach(c.Progress))
		}
		if highest, err = ls.HighestToken(); err != nil {
			return nil, 0, suggestSalvage(err)
		}
	} else if highest, err = old.(*sanlock.Lockspace).HighestDeleted(); err != nil {
		return nil, 0, err
	}
	resources, err := old.Resources()
	for i := 0; i < len(resources) && err == nil; i++ {
		r, token := resources[i], uint64(0)
		item := native.Item{Name: r.Name, Dir: r.Dir}
		if !r.Dir {
			item.Value, err = old.Value(r)
		}
		if !isNative && (err == nil || errors.Is(err, errs.ErrNoValue)) {
			if token, err = lverOf(old, r); c.Rename != nil {
				item.Name = c.Rename(r.Name)
			}
		}
		switch highest = max(highest, token); {
		case errors.Is(err, errs.ErrNotFound): // its deletion was cut short
			err = nil
			continue
		case isNative && c.Salvage && errs.IsFlaw(err):
			c.Progress(fmt.Sprintf("%q loses its value: %v", r.Name, err))
			err = nil
		case err != nil:
			err = fmt.Errorf("resource %q: %w", r.Name, err)
		}
		items, err = append(items, item), cmp.Or(err, context.Cause(ctx))
	}
	if isNative {
		err = suggestSalvage(err)
	}
	return items, highest, err
}

func suggestSalvage(err error) error {
	if errors.Is(err, errs.ErrDamaged) {
		return fmt.Errorf("%w; --salvage copies what is left", err)
	}
	return err
}

func onceEach(tell func(string)) func(error) {
	var told sync.Map
	return func(err error) {
		if _, again := told.LoadOrStore(err.Error(), true); !again {
			tell("passing over what is " + err.Error())
		}
	}
}

func lverOf(ls format.Lockspace, r grant.Resource) (uint64, error) {
	status, err := ls.Inspect(r)
	if err = cmp.Or(err, status.Problem); err != nil {
		return 0, err
	}
	i := slices.IndexFunc(status.Leader, func(f format.Field) bool { return f.Label == "lver" })
	return strconv.ParseUint(status.Leader[i].Value, 10, 64)
}
