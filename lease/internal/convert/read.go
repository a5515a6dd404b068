package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/discover"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
)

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
	if err := c.checkBlank(plan); err != nil {
		return nil, err
	}
	c.Progress(fmt.Sprintf("copying %d names", len(items)))
	return plan, plan.Load(items, highest)
}

func (c *conversion) checkBlank(plan *native.Plan) error {
	for _, t := range c.targets {
		if err := t.CheckBlank(plan.Size()); err != nil {
			return err
		}
	}
	return nil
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
		if isNative {
			item, err = ls.Item(r)
		} else {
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
			c.Progress(fmt.Sprintf("%q loses its value and any pins: %v", r.Name, err))
			item, err = native.Item{Name: r.Name, Dir: r.Dir}, nil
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
