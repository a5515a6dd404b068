package slots

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// A host's kernel can keep a write for any time, and silence does not end that.
// If its ID had a new user by then, the write would land in that one's dblock:
//
//	A: write------------------------------------------------------lands
//	B:          A is dead: joins with its ID--shares a lease------its mark is gone
//
// So an ID that was not given up stays with its machine, which alone can tell
// that the writes are over, until someone says to forget that machine.

// settlePoll is how often a membership that has ended looks whether its writes have.
const settlePoll = 250 * time.Millisecond

func reservation(nonce ondisk.Nonce) string { return hex.EncodeToString(nonce[:]) }

// OriginOf describes a process whose storage is on those network mounts.
func OriginOf(e env.Env, shares []uint64) ondisk.Origin {
	scope := crc32.ChecksumIEEE(fmt.Append(nil, e.Namespace(), shares))
	return ondisk.Origin{Machine: e.Machine(), Boot: e.Boot(), Scope: scope}
}

// CheckEnded returns why the process that has a dead slot may still write, as far
// as one with that origin can tell. Its writes to shares must then be drained.
func (h Host) CheckEnded(e env.Env, here ondisk.Origin) error {
	switch there, _ := h.lastUser(); {
	case there.Machine == 0:
		return nil
	case there.Machine != here.Machine:
		return h.errSilent()
	case h.stillRuns(e):
		return h.errRuns()
	case there.Scope != here.Scope && (there.Boot == here.Boot || there.Boot == 0 || here.Boot == 0):
		return fmt.Errorf("%w: host ID %d belongs to %q, which ran on this machine in another network namespace or with other mounts of the shares, and may have left a write there; if it and those mounts are gone, run leasefs forget",
			errs.ErrNoHostID, h.ID, h.Slot.Name)
	}
	return nil
}

func (h Host) errSilent() error {
	return fmt.Errorf("%w: host ID %d belongs to %q, which is silent but may still deliver a write; if that machine has been switched off or restarted, run leasefs forget",
		errs.ErrNoHostID, h.ID, h.Slot.Name)
}

func (h Host) errRuns() error {
	return fmt.Errorf("%w: host ID %d belongs to %q, which still runs on this machine or has a write stuck in its kernel", errs.ErrNoHostID, h.ID, h.Slot.Name)
}

// stillRuns reports whether the process that has a host ID is in our namespace, and may write again.
func (h Host) stillRuns(e env.Env) bool {
	origin, nonce := h.lastUser()
	if origin.Machine == 0 {
		return false
	}
	release, err := e.Reserve(reservation(nonce))
	if err == nil {
		release()
	}
	return err != nil
}

// releaseWhenSettled ends the reservation that stillRuns asks about. Nothing waits
// for it, since a write may never return.
func (m *Member) releaseWhenSettled(release func()) {
	e := m.space.env
	e.Wait(env.Forever, m.Context().Done())
	m.AwaitRenewal()
	m.mu.Lock()
	left := m.left
	m.mu.Unlock()
	if left != nil {
		e.Wait(env.Forever, left)
	}
	for !m.Settled() {
		e.Wait(settlePoll)
	}
	release()
}

// entitled reports whether we may have a slot once it is dead.
func (j *joiner) entitled(h Host) bool {
	// Where a slot names no machine, as sanlock's, the host name decides.
	there, _ := h.lastUser()
	ours := there.Machine == j.origin.Machine || there.Machine == 0 && h.Slot.Name == j.Name
	// A plain join takes any such slot, as sanlock does, and CheckEnded still guards a mount's.
	return ours || j.plain || j.vouchedFor(h)
}

// vouchedFor reports whether a slot's last user is known to have no write left elsewhere.
func (j *joiner) vouchedFor(h Host) bool {
	return j.Forget || j.Previous != nil && j.Previous.outranks(h)
}

// outranks reports whether m had the slot after whoever wrote h: a late claim or
// a restore has put that there.
func (m *Member) outranks(h Host) bool {
	theirs, ours := h.Slot.Owner.Generation, m.owner.Generation
	return h.ID == m.owner.Host && !h.displaces() && (theirs < ours || theirs == ours && h.Slot.Unconfirmed)
}

func (j *joiner) reclaims(h Host) bool { return h.Liveness == delta.Dead && j.checkReclaim(h) == nil }

// checkReclaim returns why a slot cannot be had even when it is dead.
func (j *joiner) checkReclaim(h Host) error {
	switch {
	case !j.entitled(h):
		return h.errSilent()
	case !j.vouchedFor(h):
		return h.CheckEnded(j.space.env, j.origin)
	case h.stillRuns(j.space.env):
		return h.errRuns()
	}
	return nil
}

// notGivenUp says why a silent slot was not had. Its process may have ended just now.
func (j *joiner) notGivenUp(h Host) error { return cmp.Or(j.checkReclaim(h), h.errRuns()) }

// Drained reports whether no write of that generation of a host can land any more.
func (m *Member) Drained(owner ondisk.Owner) (bool, error) {
	host, err := m.space.Host(owner.Host, m.Timeouts.IO)
	now := host.Slot.Owner.Generation
	return err == nil && host.Problem == nil && (now > owner.Generation || now == owner.Generation && host.Liveness == delta.Free), err
}

// LeftBehind returns the ID of an earlier life of this host that is dead and was
// not given up, if there is one. It does no I/O.
func (m *Member) LeftBehind() (id uint64, ok bool) {
	for _, h := range m.space.Known(m.Timeouts.Fail()) {
		// A claim may have landed late, on another machine's record.
		ours := h.Slot.Name == m.name && h.Slot.Machine == m.origin.Machine && !h.Slot.Unconfirmed && !h.displaces()
		if ours && h.ID != m.owner.Host && h.Liveness == delta.Dead && h.CheckEnded(m.space.env, m.origin) == nil {
			return h.ID, true
		}
	}
	return 0, false
}
