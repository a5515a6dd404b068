package lease

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
	nlayout "github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// nativeMachine is a machine in a native storm.
type nativeMachine struct {
	number       int // 0 for an admin's
	kernel       *sim.Machine
	timeouts     delta.Timeouts
	drift        int64
	skew         time.Duration
	stopsOrphans bool // it can stop the holders of its dead daemons
	dead         []*daemon
}

func (m *nativeMachine) name() string { return fmt.Sprint("m", m.number) }

// daemon is one run of the engine, until it crashes or exits.
type daemon struct {
	*nativeStorm
	*nativeMachine
	label      string
	host       *sim.Host
	links      map[int]*link // by disk
	ls         *Lockspace
	membership *membership // nil while it joins
	again      func()      // starts its successor

	choice uint64 // with sameChoices
	// script, if set, may decide the fate of a call.
	script func(*link, sim.IO) (sim.Fate, bool)

	crashed      bool
	stopped      bool          // so are its holders
	excusedUntil time.Duration // after a pause
}

// membership lasts from a join until the daemon leaves or is out.
type membership struct {
	*Host
	daemon *daemon
	known  map[string]Resource // as last looked up, perhaps long ago
	quits  bool
}

func (s *nativeStorm) newDaemon(b *nativeMachine, label string) *daemon {
	d := &daemon{nativeStorm: s, nativeMachine: b, label: label, host: b.kernel.Start(), links: map[int]*link{}}
	d.host.Drift, d.host.Skew = b.drift, b.skew
	s.daemons = append(s.daemons, d)
	return d
}

func (s *nativeStorm) start(b *nativeMachine, after time.Duration) {
	d := s.newDaemon(b, b.name())
	d.again = func() {
		s.start(b, s.world.UpTo(oneOf(s.rand, time.Millisecond, time.Millisecond, 20*time.Millisecond, 20*time.Millisecond, b.timeouts.Dead())))
	}
	d.host.Go(func() {
		d.host.Sleep(after)
		d.mount()
		d.serve()
		d.exit()
	})
}

func (d *daemon) exit() {
	d.nativeStorm.daemons = slices.DeleteFunc(d.daemons, func(o *daemon) bool { return o == d })
	d.finish()
}

func (d *daemon) link(disk int) *link {
	if d.links[disk] == nil {
		l := &link{daemon: d, disk: disk, Device: d.disks[disk].Attach(d.host), slow: d.rand.IntN(4) == 0}
		l.Fate, l.Name, d.links[disk], d.linkBy[l.Device] = l.fate, d.label, l, l
	}
	return d.links[disk]
}

func (d *daemon) openPath(path string) (blockio.Device, error) {
	disk := int(path[len(path)-1] - '0')
	if d.world.Now() < d.absentUntil[disk] {
		return nil, os.ErrNotExist
	}
	return d.link(disk).Device, nil
}

func (d *daemon) mount() {
	for ; ; d.host.Sleep(d.timeouts.IO) {
		var paths []string
		for _, i := range d.rand.Perm(len(d.places)) {
			paths = append(paths, diskPath(d.places[i]))
		}
		found := store.Probe(d.host, paths, d.openPath, time.Second, store.HasMajority)
		if ls, err := native.Open(d.env(), found, d.openPath, format.Options{IOTimeout: d.timeouts.IO}); d.expected("open", err) {
			d.ls = &Lockspace{format: ls}
			return
		}
	}
}

// fixedChoices is a daemon whose picks among a few things are always the same.
type fixedChoices struct {
	*sim.Host
	choice *uint64
}

func (h fixedChoices) Random() uint64 { return h.Host.Random()/960*960 + *h.choice }

func (d *daemon) env() env.Env {
	if d.sameChoices {
		return fixedChoices{d.host, &d.choice}
	}
	return d.host
}

// moveToNewMachine is for a daemon that has left. The next has no slot of its own to go back to.
func (d *daemon) moveToNewMachine() {
	d.kernel = d.world.NewMachine()
	d.crash()
	d.dead = nil
	d.host.Sleep(0) // which never returns
}

// crash ends the daemon, whose holders run on until their deadline.
func (d *daemon) crash() {
	if i := slices.Index(d.daemons, d); i >= 0 {
		d.say(d.label).Printf("crashes")
		d.nativeStorm.daemons, d.nativeMachine.dead, d.crashed = slices.Delete(d.daemons, i, i+1), append(d.dead, d), true
		d.host.Crash()
		d.again()
	}
}

func (d *daemon) reboot() {
	if !slices.Contains(d.daemons, d) {
		return
	}
	d.say(d.label).Printf("reboots")
	d.kernel.Reboot()
	d.crash()
	dead := d.dead
	for _, o := range dead {
		o.stopped = true
	}
	// A little early, for the drift of the clock that measures it.
	d.world.After(d.timeouts.Dead()*99/100, func() { d.releaseHeld(func(w *heldWrite) bool { return slices.Contains(dead, w.by) }) })
}

func (d *daemon) stopOrphans(context.Context) error {
	dead := d.dead
	d.host.Sleep(d.world.UpTo(10 * time.Millisecond))
	for _, o := range dead {
		o.stopped = true
	}
	return nil
}

// serve joins and works, again and again, until it has had every lease in the calm.
func (d *daemon) serve() {
	for previous := (*membership)(nil); ; {
		t := d.join(previous)
		if d.tasks[pinTask] > 0 {
			d.host.Go(t.removeLeftOverPins)
		}
		var callers []<-chan struct{}
		for range d.callers - 1 {
			callers = append(callers, d.host.Go(t.work))
		}
		t.work()
		if d.host.Await(callers...); t.Context().Err() == nil && t.lockAll() {
			return
		}
		d.say(d.label).Printf("is out: %v", context.Cause(t.Context()))
		if previous = t; !t.quits && (d.scenario.mustSucceed() || d.scenario == minorityRestored) {
			d.violate("minority", fmt.Sprintf("%s is out: %v", d.label, context.Cause(t.Context())))
		}
	}
}

func (d *daemon) join(previous *membership) *membership {
	for d.membership = nil; !d.expected("join", d.joinOnce(previous), ErrNoHostID); {
		d.host.Sleep(d.timeouts.IO)
	}
	return d.membership
}

func (d *daemon) joinOnce(previous *membership) (err error) {
	o := JoinOptions{HostName: d.label, FenceTimeout: d.timeouts.Fence, Fence: "guard"}
	if d.fixedIDs {
		o.HostID = d.number
	}
	if d.stopsOrphans {
		o.StopOrphans = d.stopOrphans
	}
	var h *Host
	if previous != nil {
		h, err = previous.Rejoin(background, nil)
	} else {
		h, err = d.ls.Join(background, o)
	}
	if err != nil {
		return err
	}
	d.membership = &membership{Host: h, daemon: d, known: map[string]Resource{}}
	d.say(d.label).Printf("has joined as %v in %+v", h.grants.Owner(), d.membership.own())
	d.joined()
	return nil
}

func (t *membership) own() nlayout.Owner { return t.format.(*native.Host).Own }

// lockAll takes every lease once more and leaves, and reports whether it stayed joined for that.
func (t *membership) lockAll() bool {
	d := t.daemon
	for _, name := range d.names {
		for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
			r, err := t.find(background, name)
			if errors.Is(err, ErrFull) || err == nil && t.use(background, r, AcquireOptions{}) {
				break
			} else if d.host.Sleep(pause); t.Context().Err() != nil {
				return false
			}
		}
	}
	if d.cleaningUp || d.replacing { // the admin works among hosts
		d.host.Wait(2*stormTTL, t.Context().Done())
	}
	t.quits = t.Context().Err() == nil
	return d.expected("leave", t.Leave())
}

// expected reports success. Where calls must succeed, any error but those given is a violation.
func (d *daemon) expected(what string, err error, allowed ...error) bool {
	if err == nil {
		return true
	}
	d.say(d.label).Printf("cannot %s: %v", what, err)
	_, held := errors.AsType[*HeldError](err)
	if allowed = append(allowed, context.Canceled); d.membership != nil && d.membership.quits {
		allowed = append(allowed, ErrNotJoined)
	}
	if d.scenario.mustSucceed() && !held && !slices.ContainsFunc(allowed, func(e error) bool { return errors.Is(err, e) }) {
		d.violate("errors", fmt.Sprintf("with a sound majority, %s cannot %s: %v", d.label, what, err))
	}
	return false
}
