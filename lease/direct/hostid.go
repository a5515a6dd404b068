package direct

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// readHostSlot reads the slot that -s names.
func (c *call) readHostSlot() (*slots.Plain, *lockspace, error) {
	timeout, timeoutErr := c.timeout()
	if err := cmp.Or(timeoutErr, format.CheckLength("host name", c.values["-e"], ondisk.MaxShortName)); err != nil {
		return nil, nil, err
	}
	ls, err := c.openSlot(blockio.ReadWrite)
	if err != nil {
		return nil, nil, err
	}
	p := &slots.Plain{ID: ls.hostID, ReadAt: c.env.Now(), IO: timeout}
	p.Slot, err = ls.slot(ls.hostID)
	g, _ := p.Slot.Geometry()
	p.Space = slots.NewSpace(c.env, slots.Area{Device: ls.file, Offset: ls.Offset, Geometry: g, Name: ls.Name}, delta.Timeouts{IO: timeout}.Cautious())
	return p, ls, err
}

func (c *call) acquireID() error {
	p, ls, err := c.readHostSlot()
	if err != nil {
		return err
	}
	return slotError(p.Join(context.Background(), slots.Config{
		Name: cmp.Or(c.values["-e"], randomHostName(c.env)), Timeouts: delta.Timeouts{IO: ioTimeout},
		Progress: func(message string) { c.say("%s", message) },
		Shares:   files.Shares(ls.file), Drain: func() error { return files.Drain(p.IO, ls.file) },
	}))
}

// randomHostName is sanlock's default: a UUID, a dot and the start of the machine's name.
func randomHostName(e env.Env) string {
	machine, _ := os.Hostname() // it only makes the name more telling
	name := format.UUID(slots.NewNonce(e)) + "." + machine
	return name[:min(len(name), ondisk.MaxShortName)]
}

// readJoinedSlot reads a slot that was joined, by the host that -e names if it is given.
func (c *call) readJoinedSlot() (*slots.Plain, error) {
	p, _, err := c.readHostSlot()
	switch name := c.values["-e"]; {
	case err != nil:
		return nil, err
	case p.Slot.Owner.Host != p.ID:
		return nil, fmt.Errorf("%w: host ID %d was never acquired", errs.ErrInvalid, p.ID)
	case name != "" && name != p.Slot.Name:
		return nil, codedf(codeSlotNotOurs, "host ID %d was last acquired by %q, not %q", p.ID, p.Slot.Name, name)
	}
	return p, nil
}

func (c *call) renewID() error {
	p, err := c.readJoinedSlot()
	switch {
	case err != nil:
		return err
	case !p.Slot.Held():
		return codedf(codeSlotNotOurs, "host ID %d was released, and others may have taken its leases; use acquire_id", p.ID)
	case isMounts(p.Slot):
		return codedf(codeSlotNotOurs, "%s, a leasefs mount, which renews it by itself", inUse(p.ID, p.Slot))
	}
	return slotError(p.Renew())
}

func (c *call) releaseID() error {
	p, err := c.readJoinedSlot()
	switch {
	case err != nil || !p.Slot.Held():
		return err
	case isMounts(p.Slot) && !c.force:
		return codedf(codeHostIDBusy, "%s, a leasefs mount; unmount it, or use --force if it and its holders are gone", inUse(p.ID, p.Slot))
	}
	return slotError(p.Free())
}

// slotError gives sanlock's code to an error of the join, in words that fit an action.
func slotError(err error) error {
	if late, ok := errors.AsType[*slots.LateError](err); ok {
		return codedf(codeTimeout, "reading and writing the slot took %v; the limit is its I/O timeout of %v", late.Took, late.Limit)
	}
	if rival, ok := errors.AsType[*slots.InUseError](err); ok {
		return codedf(codeHostIDBusy, "%s", inUse(rival.Host.ID, rival.Host.Slot))
	}
	if errors.Is(err, errs.ErrNoHostID) {
		return coded{codeHostIDBusy, err}
	}
	return err
}
