package session

import (
	"errors"
	"os"
	"testing"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/lease"
)

func TestGrantTransitions(t *testing.T) {
	steps := []func(*grant){func(g *grant) { g.evict() }, (*grant).evicted, (*grant).linger, (*grant).park, (*grant).release}
	const never = "" // no caller takes that step
	for from, want := range map[grantState][5]grantState{
		// evict, evicted, linger, park, release
		pending:   {pending, never, never, never, never},
		held:      {evicting, never, lingering, parked, released},
		evicting:  {evicting, held, draining, parked, never},
		draining:  {draining, lingering, draining, parked, never},
		lingering: {lingering, never, lingering, parked, released},
		parked:    {parked, parked, never, parked, released},
		released:  {released, never, never, released, released},
	} {
		for i, step := range steps {
			if want[i] == never {
				continue
			}
			entry := &fakeEntry{guard: new(fakeGuard)}
			g := &grant{state: from, request: stopRequest, entry: entry}
			was := g.inTable()
			if step(g); g.state != want[i] {
				t.Errorf("step %d from %s: got %s, want %s", i, from, g.state, want[i])
			}
			if removed := entry.guard.entries.Load() == -1; removed != (was && !g.inTable()) {
				t.Errorf("step %d from %s to %s: the entry was removed: %v", i, from, g.state, removed)
			}
		}
	}
}

func TestOpenForWritingHoldsUntilItsClose(t *testing.T) {
	r := joinedRig(t)
	f, receipt, err := r.open(t.Context(), os.O_WRONLY)
	r.is("opening", err, nil)
	entry := f.holding.Load().entry.(*fakeEntry)
	same(r, "answered before the reply", entry.answered.Load(), false)
	receipt()
	same(r, "answered after it", entry.answered.Load(), true)
	same(r, "a second open is refused", IsHeld(r.tryOpen()), true)

	giveUp := f.Close()
	same(r, "entries", r.guard.entries.Load(), 0)
	go giveUp()
	r.is("an open that comes after the close", r.tryOpen(), nil)
}

func TestLeaseIsGivenBackIfItsHolderCouldNotBeProtected(t *testing.T) {
	for want, change := range map[error]func(*fakeGuard){
		fence.ErrNoGuard: func(g *fakeGuard) { g.dead.Store(true) },
		errGuardActed:    func(g *fakeGuard) { g.stopping.Store(true) },
	} {
		t.Run(want.Error(), func(t *testing.T) {
			r := joinedRig(t)
			r.guard.onEnter = func() { change(r.guard) }
			r.is("opening", r.tryOpen(), want)
			same(r, "entries", r.guard.entries.Load(), 0)
			r.onDisk(lease.Free)
		})
	}
}

func TestBlockedLeaseLetsNoOtherHostIn(t *testing.T) {
	r := joinedRig(t)
	h := r.take(Exclusive)
	h.entry.blocked.Store(true)
	r.is("an unlock", h.Unlock(t.Context(), self), errBlocked)
	_, err := h.Lock(t.Context(), self, Shared, false)
	r.is("a downgrade", err, errBlocked)
	same(r, "the grant", h.stateNow(), held)

	giveUp, done := h.Close(), make(chan error)
	go func() { done <- giveUp() }()
	same(r, "the grant", h.stateNow(), lingering)
	same(r, "its entry lingers", h.entry.lingers.Load(), true)
	r.onDisk(lease.Exclusive)
	h.entry.blocked.Store(false)
	r.is("the release", <-done, nil)
	same(r, "the grant", h.stateNow(), released)
	r.onDisk(lease.Free)
}

// After an error the caller would take itself for the only holder.
func TestDowngradeThatAStopOvertakesReportsNoError(t *testing.T) {
	r := joinedRig(t)
	h := r.take(Exclusive)
	h.entry.stopsWhenAsked.Store(true)
	_, err := h.Lock(t.Context(), self, Shared, false)
	r.is("the downgrade", err, nil)
	same(r, "stopped for a loss", <-r.guard.began, true)
	r.onDisk(lease.Shared)
}

func TestOneOfTwoBlockedSharersUnlocksAndLingers(t *testing.T) {
	r := joinedRig(t)
	h := r.take(Shared)
	r.take(Shared)
	h.entry.blocked.Store(true)
	r.is("the unlock", h.Unlock(t.Context(), self), nil)
	same(r, "the grant", h.stateNow(), lingering)
	h.entry.blocked.Store(false)
	until(func() bool { return h.stateNow() == released })
	r.onDisk(lease.Shared)
}

func TestRequestedLeaseIsKeptUntilItsHoldersHaveExited(t *testing.T) {
	r := joinedRig(t)
	h := r.take(Exclusive)
	hostID, err := h.Request(t.Context(), false)
	r.is("the request", err, nil)
	same(r, "the holder", hostID, r.config.Host.Health().ID)
	forced := <-h.entry.evicting
	same(r, "the grant", h.stateNow(), evicting)
	same(r, "forced", forced(), false)
	h.session.requested(h.grant, true)
	h.session.requested(h.grant, false)
	same(r, "forced, whatever follows", forced(), true)
	r.is("an unlock", h.Unlock(t.Context(), self), errBlocked)

	giveUp := h.Close()
	same(r, "the grant", h.stateNow(), draining)
	r.onDisk(lease.Exclusive)
	r.guard.holdersExit()
	r.is("the release", giveUp(), nil)
	r.onDisk(lease.Free)
}

func TestRequestStopsNeitherASharerNorItsLaterUpgrade(t *testing.T) {
	r := joinedRig(t)
	h := r.take(Shared)
	h.session.requested(h.grant, true)
	same(r, "the grant", h.stateNow(), held)
	_, err := h.Lock(t.Context(), self, Exclusive, false)
	r.is("the upgrade", err, nil)
	same(r, "the grant", h.stateNow(), held)
	r.onDisk(lease.Exclusive)
}

func TestValueIsWrittenOnlyInTheSpellInWhichItWasOpened(t *testing.T) {
	r := joinedRig(t)
	h := r.take(Exclusive)
	v, err := r.space.OpenValue(Description{Name: "db", Flags: os.O_WRONLY})
	r.is("opening", err, nil)
	r.is("writing", errors.Join(v.Write(0, []byte("a\x00")), v.Write(End, []byte("b"))), nil)
	for _, m := range []Mode{Shared, Exclusive} {
		_, err = h.Lock(t.Context(), self, m, false)
		r.is("converting", err, nil)
		r.is("writing afterwards", v.Truncate(0), errNotExclusive)
	}
	value, err := v.Read()
	r.is("reading", err, nil)
	same(r, "the value", string(value), "a\x00b")
}

func TestNameThatItsHolderRemovesGoesWithTheLease(t *testing.T) {
	r := joinedRig(t)
	h := r.take(Exclusive)
	_, err := r.space.Delete(t.Context(), caller.Thread{TID: os.Getppid()}, "db")
	r.is("another's rm", err, ErrBusy)
	inode, err := r.space.Delete(t.Context(), self, "db")
	r.is("its own", err, nil)
	same(r, "put off for", inode, h.Inode)
	r.onDisk(lease.Exclusive)
	go h.Close()()
	_, err = r.space.Find("db")
	r.is("a look-up after the close", err, lease.ErrNotFound)
}
