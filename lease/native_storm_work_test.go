package lease

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"
)

type task int

const (
	lockTask task = iota
	tryTask
	shareTask
	seatTask
	pinTask
	onceTask
	deleteTask
	createHeldTask
	rmdirTask
	lookTask
	requestTask
	remakeTask
	leaveTask
	abandonTask
	taskKinds
)

func drawTasks(r *rand.Rand, c scenario) weights[task] {
	w := make(weights[task], taskKinds)
	for kind, usual := range [taskKinds]int{lockTask: 10, tryTask: 10, shareTask: 15, seatTask: 10, pinTask: 5, onceTask: 3, deleteTask: 10, createHeldTask: 4, rmdirTask: 8, lookTask: 1, requestTask: 1, remakeTask: 3, leaveTask: 5, abandonTask: 1} {
		w[kind] = usual * oneOf(r, 0, 1, 3)
	}
	if w[lockTask] += 5; c.restores() {
		w[leaveTask], w[pinTask], w[onceTask] = 0, 0, 0
	} else if c == joinsFail {
		w[leaveTask] = 2 * w.sum()
	}
	if !c.crashes() {
		w[abandonTask] = 0
	}
	return w
}

// work is one caller on a host.
func (t *membership) work() {
	d := t.daemon
	for !d.calm && t.Context().Err() == nil {
		if d.actions <= 0 {
			t.awaitMoreWork()
			continue
		}
		d.nativeStorm.actions--
		ctx, cancel := context.WithCancel(background)
		if patience := oneOf(d.rand, 0, 0, 0, 2*time.Millisecond, 20*time.Millisecond); patience > 0 {
			d.world.After(d.world.UpTo(patience), cancel)
		}
		kind, _ := d.tasks.at(d.rand.IntN(d.tasks.sum()))
		t.act(ctx, kind, oneOf(d.rand, d.names...))
		cancel()
		d.host.Sleep(d.world.UpTo(oneOf(d.rand, 50*time.Microsecond, 2*d.holdTime)))
	}
}

// awaitMoreWork puts off the calm, so that what is yet to happen does so among hosts at work.
func (t *membership) awaitMoreWork() {
	d := t.daemon
	if at := d.workAt; at <= d.world.Now() || d.extraRounds == 3 {
		d.calmDown()
	} else if d.host.Wait(at-d.world.Now(), t.Context().Done()); d.actions <= 0 && t.Context().Err() == nil {
		d.nativeStorm.actions, d.nativeStorm.extraRounds = 6, d.extraRounds+1
	}
}

func (t *membership) act(ctx context.Context, kind task, name string) {
	d := t.daemon
	switch {
	case kind == leaveTask:
		d.say(d.label).Printf("leaves")
		quits := t.quits
		t.quits = true
		if _, held := errors.AsType[*HeldError](t.leave()); held {
			t.quits = quits
		} else if d.scenario == joinsFail && d.rand.IntN(3) != 0 {
			d.moveToNewMachine()
		}
	case kind == abandonTask:
		d.say(d.label).Printf("abandons the lockspace")
		t.Abandon(errors.New("it was told to"))
	case kind == rmdirTask && isChild(name):
		if d.rand.IntN(2) == 0 {
			t.remove(name, func() error { return t.Delete(ctx, name) })
		}
		t.remove(stormDir, func() error { return t.Rmdir(ctx, stormDir) })
	case kind == deleteTask:
		t.remove(name, func() error { return t.Delete(ctx, name) })
	case kind == createHeldTask:
		if lease, err := t.CreateHeld(ctx, name, AcquireOptions{}); d.expected("create it held", err, os.ErrExist, ErrFull, ErrNotFound) {
			t.keep(ctx, lease, AcquireOptions{})
		}
	default:
		if r, err := t.find(ctx, name); err == nil {
			t.actOn(ctx, kind, r)
		}
	}
}

func (t *membership) leave() error {
	err := t.Leave()
	t.daemon.expected("leave", err)
	return err
}

func (t *membership) actOn(ctx context.Context, kind task, r Resource) {
	switch d := t.daemon; kind {
	case lookTask:
		_, err := d.ls.Inspect(r)
		d.expected("inspect", err, ErrNotFound)
		if all, err := d.ls.Resources(); d.expected("list", err) {
			d.checkListing(all)
		}
	case remakeTask:
		d.expected("remake it", remakeAndLook(ctx, t.Host, d.ls, r), ErrNotFound)
	case requestTask:
		_, err := t.Request(r, d.rand.IntN(2) == 0)
		d.expected("request", err, ErrNotFound)
	case pinTask:
		t.pin(ctx, r)
	case onceTask:
		t.runOnce(ctx, r)
	case seatTask:
		t.use(ctx, r, AcquireOptions{Slots: d.seats, NoWait: d.rand.IntN(2) == 0})
	default:
		t.use(ctx, r, AcquireOptions{Shared: kind == shareTask, NoWait: kind == tryTask || kind == shareTask && d.rand.IntN(2) == 0})
	}
}

func isChild(name string) bool { return strings.HasPrefix(name, stormDir+"/") }

func (t *membership) remove(name string, call func() error) {
	d := t.daemon
	d.say(d.label).Printf("removes %s", name)
	d.history(name).removals++
	err := call()
	if _, held := errors.AsType[*HeldError](err); held || errors.Is(err, ErrNotEmpty) {
		d.history(name).removals--
	}
	d.expected("remove it", err, ErrNotFound, ErrNotEmpty)
}

// find often returns what the name once stood for, as an open descriptor would.
func (t *membership) find(ctx context.Context, name string) (Resource, error) {
	d := t.daemon
	if r, ok := t.known[name]; ok && d.rand.IntN(6) != 0 {
		return r, nil
	}
	r, _, err := t.Create(ctx, name)
	if isChild(name) && errors.Is(err, ErrNotFound) {
		if _, err = t.Mkdir(ctx, stormDir); err == nil || errors.Is(err, os.ErrExist) {
			r, _, err = t.Create(ctx, name)
		}
	}
	if d.expected("create", err, ErrFull, ErrNotFound) {
		t.known[name] = r
	}
	return r, err
}

// use takes a lease, works under it and releases it, and reports whether it got it.
func (t *membership) use(ctx context.Context, r Resource, o AcquireOptions) bool {
	d := t.daemon
	d.say(d.label).Printf("asks for %s (shared %v, slots %d, try %v)", r.Name(), o.Shared, o.Slots, o.NoWait)
	lease, err := t.Acquire(ctx, r, o)
	if d.expected("acquire", err, ErrNotFound) {
		t.keep(ctx, lease, o)
	} else if errors.Is(err, ErrNotFound) {
		delete(t.known, r.Name())
	}
	return err == nil
}

// keep is a job under a lease. After a loss it runs for as long as it may.
func (t *membership) keep(ctx context.Context, lease *Lease, o AcquireOptions) {
	d, j := t.daemon, &job{membership: t, lease: lease, name: lease.Resource().Name(), shared: o.Shared || o.Slots > 0, seated: o.Slots > 0}
	if d.granted(j); d.scenario == commitsFail && d.rand.IntN(2) == 0 {
		j.look()
	}
	for more := true; more && lease.Context().Err() == nil; more = !d.calm && d.rand.IntN(3) == 0 {
		j.step(ctx)
		limit := d.world.UpTo(d.holdTime)
		if now := d.world.Now(); !d.calm && d.lingerUntil > now && d.rand.IntN(2) == 0 {
			limit = d.lingerUntil - now
		}
		d.host.Wait(limit, lease.Context().Done())
	}
	for lease.Context().Err() != nil && t.Health().Grace > 0 {
		d.host.Sleep(min(t.Health().Grace, 100*time.Millisecond)) // the grace can be cut short
	}
	// A sharer's Delete would upgrade unseen, and clear the value at a time that the referee does not know.
	if d.released(j); !j.shared && d.tasks[deleteTask] > 0 && !d.calm && d.rand.IntN(6) == 0 {
		j.propose("")
		t.remove(j.name, func() error { return lease.Delete(ctx) })
	} else {
		d.expected("release", lease.Release())
	}
}

func (j *job) step(ctx context.Context) {
	d, lease := j.daemon, j.lease
	roll := d.rand.IntN(12)
	if d.scenario == commitsFail {
		roll = oneOf(d.rand, 0, 5, roll)
	}
	switch {
	case roll <= 3 || d.calm || j.seated && roll != 4:
		j.look()
	case roll == 4:
		d.expected("write a note", lease.SetNote("note"))
	case roll <= 8 && !j.shared:
		value := strconv.Itoa(d.world.Steps)
		d.say(d.label).Printf("sets %s to %s", j.name, value)
		if j.propose(value); d.expected("set the value", lease.SetValue([]byte(value))) {
			j.committed(value)
		}
	case roll <= 8:
		d.say(d.label).Printf("upgrades %s", j.name)
		if d.expected("upgrade", lease.Upgrade(ctx)) {
			j.shared = false
			d.granted(j)
		}
	case roll == 9 && d.tasks[shareTask] > 0:
		d.say(d.label).Printf("downgrades %s", j.name)
		j.shared = true
		d.expected("downgrade", lease.Downgrade())
	}
}

func (j *job) look() {
	if value, err := j.daemon.ls.Value(j.lease.Resource()); j.daemon.expected("read the value", err) {
		j.read(string(value))
	}
	if isChild(j.name) {
		j.checkParent()
	}
}
