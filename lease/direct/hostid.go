package direct

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// hostSlot is the slot that -s names, as last read. It is written as sanlock
// writes it, with no W: nothing here stops a holder, so peers must allow the longest.
type hostSlot struct {
	ondisk.Slot
	env     env.Env
	ls      *lockspace
	timeout time.Duration // our T
	readAt  time.Duration // when the read began
}

func (c *call) readHostSlot() (*hostSlot, error) {
	timeout, err := c.timeout()
	if err != nil {
		return nil, err
	}
	if name := c.values["-e"]; len(name) > ondisk.MaxShortName {
		return nil, fmt.Errorf("%w: host name %q is %d bytes; the limit is %d", errs.ErrTooLong, name, len(name), ondisk.MaxShortName)
	}
	ls, err := c.openSlot(blockio.ReadWrite)
	if err != nil {
		return nil, err
	}
	h := &hostSlot{env: c.env, ls: ls, timeout: timeout}
	return h, h.read()
}

func (h *hostSlot) read() (err error) {
	h.readAt = h.env.Now()
	h.Slot, err = h.ls.slot(h.ls.hostID)
	return err
}

// timeouts are those by which other hosts judge the slot.
func (h *hostSlot) timeouts() delta.Timeouts {
	return slots.TimeoutsOf(h.Slot, delta.Timeouts{IO: h.timeout, Fence: delta.DefaultFence})
}

// write replaces the record. One that ends more than the stored T after the
// read began may have landed on a rival's finished claim, and does not count.
func (h *hostSlot) write(l ondisk.Leader) error {
	sector, err := leaderSector(h.ls.file, l)
	if err != nil {
		return err
	}
	limit := h.timeouts().IO
	if left := h.readAt + limit - h.env.Now(); left > 0 {
		if err := h.ls.file.Write(sector, h.ls.slotOffset(h.ls.hostID), left); err != nil {
			return err
		}
	}
	if took := h.env.Now() - h.readAt; took >= limit {
		return codedf(codeTimeout, "reading and writing the slot took %v; the limit is its I/O timeout of %v", took.Round(time.Millisecond), limit)
	}
	h.Slot = ondisk.DecodeSlot(sector)
	return nil
}

// renewed returns the record with our T and another timestamp: a change is the only sign of life.
func (h *hostSlot) renewed() ondisk.Leader {
	l := h.Leader
	l.Timestamp, l.IOTimeout = max(env.Timestamp(h.env), l.Timestamp+1), uint16(h.timeout/time.Second)
	return l
}

func (h *hostSlot) inUse(code int) error {
	return codedf(code, "host ID %d is in use by %q (generation %d)", h.ls.hostID, h.Name, h.Owner.Generation)
}

// acquireID joins once, by the steps in docs/internals/protocol.md.
func (c *call) acquireID() error {
	h, err := c.readHostSlot()
	if err != nil {
		return err
	}
	if err := slots.CheckClaim(h.ls.hostID, h.Slot); err != nil {
		return err
	}
	if h.IOTimeout > maxIOTimeout {
		return fmt.Errorf("%w: the slot's io_timeout is %d, and joining would wait twice that; the limit is %d", errs.ErrInvalid, h.IOTimeout, maxIOTimeout)
	}
	if h.Held() {
		// Even under our own name: machines get cloned.
		c.say("%q has not given up host ID %d; watching for up to %v to see whether it is alive", h.Name, h.ls.hostID, h.timeouts().Dead())
		if err := h.awaitGone(); err != nil {
			return err
		}
		if err := h.checkReclaim(); err != nil {
			return err
		}
	}
	stored, claim := h.timeouts().IO, h.renewed()
	claim.Owner = ondisk.Owner{Host: h.ls.hostID, Generation: slots.NextGeneration(h.Slot)}
	claim.Name = cmp.Or(c.values["-e"], randomHostName(c.env))
	// A claim that loses can land late, on the winner, who is then judged by it.
	claim.IOTimeout = uint16(max(stored, h.timeout) / time.Second)
	if err := h.write(claim); err != nil {
		return err
	}
	ours := h.Slot
	c.env.Wait(2 * stored)
	switch err := h.read(); {
	case err != nil:
		return err
	case h.Slot != ours:
		return h.inUse(codeHostIDBusy)
	case stored > h.timeout:
		return h.write(h.renewed())
	}
	return nil
}

// checkReclaim keeps a silent mount's ID with its machine, whose kernel may still deliver a write.
func (h *hostSlot) checkReclaim() error {
	if !h.Held() || h.Machine == 0 {
		return nil
	}
	if err := (slots.Host{ID: h.ls.hostID, Slot: h.Slot}).CheckEnded(h.env, slots.OriginOf(h.env, files.Shares(h.ls.file))); err != nil {
		return codedf(codeHostIDBusy, "%v", err)
	}
	return files.Drain(h.timeout, h.ls.file)
}

// awaitGone watches a slot that is held until it is free, or has been silent for 8T + W.
func (h *hostSlot) awaitGone() error {
	for first, since := h.Slot, h.env.Now(); h.Held() && h.readAt-since <= h.timeouts().Dead(); {
		h.env.Wait(time.Second)
		if err := h.read(); err != nil {
			return err
		}
		if h.Held() && h.Slot != first {
			return h.inUse(codeHostIDBusy)
		}
	}
	return nil
}

// randomHostName is sanlock's default: a UUID, a dot and the start of the machine's name.
func randomHostName(e env.Env) string {
	u := slots.NewNonce(e)
	machine, _ := os.Hostname() // it only makes the name more telling
	name := fmt.Sprintf("%x-%x-%x-%x-%x.%s", u[:4], u[4:6], u[6:8], u[8:10], u[10:], machine)
	return name[:min(len(name), ondisk.MaxShortName)]
}

// readJoinedSlot reads a slot that was joined, by the host that -e names if it is given.
func (c *call) readJoinedSlot() (*hostSlot, error) {
	h, err := c.readHostSlot()
	switch name := c.values["-e"]; {
	case err != nil:
		return nil, err
	case h.Owner.Host != h.ls.hostID:
		return nil, fmt.Errorf("%w: host ID %d was never acquired", errs.ErrInvalid, h.ls.hostID)
	case name != "" && name != h.Name:
		return nil, codedf(codeSlotNotOurs, "host ID %d was last acquired by %q, not %q", h.ls.hostID, h.Name, name)
	}
	return h, nil
}

func (c *call) renewID() error {
	h, err := c.readJoinedSlot()
	switch {
	case err != nil:
		return err
	case !h.Held():
		return codedf(codeSlotNotOurs, "host ID %d was released, and others may have taken its leases; use acquire_id", h.ls.hostID)
	case isMounts(h.Slot):
		return fmt.Errorf("%w, a leasefs mount, which renews it by itself", h.inUse(codeSlotNotOurs))
	}
	return h.write(h.renewed())
}

func (c *call) releaseID() error {
	h, err := c.readJoinedSlot()
	switch {
	case err != nil || !h.Held():
		return err
	case isMounts(h.Slot) && !c.force:
		return fmt.Errorf("%w, a leasefs mount; unmount it, or use --force if it and its holders are gone", h.inUse(codeHostIDBusy))
	}
	free := h.Leader
	free.Timestamp = 0
	return h.write(free)
}
