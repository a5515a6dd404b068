package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// process is one run of the engine on a machine, until it crashes or exits.
type process struct {
	*storm
	*machine
	label  string
	host   *sim.Host
	paths  []*path
	device *sim.Device // of the lockspace
	ls     *Lockspace
	mirror Resource
	life   *life // nil while it joins

	startedAt time.Duration
}

// life is one membership of a process.
type life struct {
	*Host
	process *process
	known   map[string]Resource // as last looked up, perhaps long ago
}

func (s *storm) boot(m *machine, again bool) {
	p := &process{storm: s, machine: m, label: fmt.Sprint("m", m.number), host: m.kernel.Start(), startedAt: s.world.Now()}
	p.host.Drift = m.drift
	var devices []*sim.Device
	var mirrors []quorum.Disk
	for i, disk := range s.disks {
		dev, path := disk.Attach(p.host), &path{process: p, disk: i}
		dev.Fate, dev.Name = path.fate, p.label
		if p.paths, devices = append(p.paths, path), append(devices, dev); i > 0 {
			mirrors = append(mirrors, quorum.Disk{Device: dev})
		}
	}
	p.device, p.mirror = devices[0], newResource(mirrored, mirrors...)
	s.processes = append(s.processes, p)
	p.host.Go(func() {
		if again {
			p.host.Sleep(s.lasts(oneOf(s.world.Rand, time.Millisecond, m.timeouts.Dead())))
		}
		for p.ls == nil {
			if ls, err := open(p.host, devices[0], Options{IOTimeout: m.timeouts.IO}); p.expected("open", err) {
				if p.ls = ls; p.mirrors > 0 {
					ls.give(p.mirror)
				}
			} else {
				p.host.Sleep(m.timeouts.IO / 2)
			}
		}
		p.serve()
	})
}

// die ends the process, whose holders run on until its deadline, and starts another.
func (p *process) die(how string) {
	if i := slices.Index(p.processes, p); i >= 0 {
		p.log(p.label, how)
		p.storm.processes = slices.Delete(p.processes, i, i+1)
		p.host.Crash()
		p.boot(p.machine, true)
	}
}

func (p *process) reboot() {
	if slices.Contains(p.processes, p) {
		p.rebootedAt = p.world.Now()
		p.kernel.Reboot()
		p.die("crashes")
	}
}

// serve joins and works, again and again, until it has had every lease in the calm.
func (p *process) serve() {
	for previous := (*life)(nil); ; {
		l := p.join(previous)
		var callers []<-chan struct{}
		for range p.callers {
			callers = append(callers, p.host.Go(l.work))
		}
		if p.host.Await(callers...); l.Context().Err() == nil && l.finish() {
			break
		}
		p.log(p.label, fmt.Sprintf("is out: %v", context.Cause(l.Context())))
		if previous = l; p.world.Rand.IntN(4) == 0 && !p.calm && p.odds[restore] == 0 { // only a process that runs remembers tokens
			p.die("is restarted")
			p.host.Sleep(0)
		}
	}
	p.storm.processes = slices.DeleteFunc(p.processes, func(o *process) bool { return o == p })
	if p.storm.unfinished--; p.unfinished == 0 {
		close(p.finished)
	}
}

func (p *process) join(previous *life) *life {
	if previous != nil {
		previous.Abandon(ErrNotJoined) // its last renewal is not the next join's write
		previous.member().Settled()
	}
	for p.life = nil; ; p.host.Sleep(p.timeouts.IO) {
		ctx, cancel := context.WithCancel(background)
		if !p.faultless() && !p.calm && p.world.Rand.IntN(50) == 0 {
			p.world.After(p.lasts(3*p.ioTimeout), cancel)
		}
		var h *Host
		var err error
		if previous != nil {
			h, err = previous.Rejoin(ctx, nil)
		} else {
			h, err = p.ls.Join(ctx, JoinOptions{HostID: p.id, HostName: p.name, FenceTimeout: p.timeouts.Fence})
		}
		if cancel(); p.expected("join", err, ErrNoHostID) {
			p.life = &life{Host: h, process: p, known: map[string]Resource{}}
			p.joined(p.life)
			return p.life
		}
	}
}

// finish takes every lease once more and leaves, and reports whether it stayed joined for that.
func (l *life) finish() bool {
	p := l.process
	if p.idles {
		p.host.Await(l.Context().Done())
		return false
	}
	for _, name := range p.resourceNames() {
		for !l.takeOnce(name) {
			if p.host.Sleep(100 * time.Millisecond); l.Context().Err() != nil {
				return false
			}
		}
	}
	return p.expected("leave", l.Leave())
}

func (l *life) takeOnce(name string) bool {
	delete(l.known, name)
	r, err := l.find(background, name)
	if errors.Is(err, ErrFull) {
		return true // the other name has the only area
	}
	return err == nil && l.use(background, r, AcquireOptions{})
}

// expected reports success. Without faults, any error but those given is a violation.
func (p *process) expected(what string, err error, allowed ...error) bool {
	if err == nil {
		return true
	}
	p.log(p.label, fmt.Sprintf("cannot %s: %v", what, err))
	_, held := errors.AsType[*HeldError](err)
	allowed = append(allowed, context.Canceled)
	if p.life != nil && p.life.Context().Err() != nil {
		allowed = append(allowed, ErrNotJoined)
	}
	if p.faultless() && !held && !slices.ContainsFunc(allowed, func(e error) bool { return errors.Is(err, e) }) {
		p.violate("errors", fmt.Sprintf("with no fault, %s cannot %s: %v", p.label, what, err))
	}
	return false
}

// startAdmin forgets the hosts that are dead, now that every write has landed.
func (s *storm) startAdmin() {
	h := s.world.NewHost()
	dev := s.disks[0].Attach(h)
	dev.Name = "admin"
	h.Go(func() {
		ls, err := open(h, dev, Options{})
		for ; err == nil; h.Sleep(4 * s.ioTimeout) {
			hosts, _ := ls.sanlock().Slots().Hosts(s.hostIDs, s.ioTimeout)
			var forgetting []<-chan struct{} // side by side: each takes over a minute
			for _, host := range hosts {
				// A leaving that has landed twice shows free, and the refused hosts' errors name the ID.
				if host.Liveness == delta.Dead || host.Liveness == delta.Free && s.witness(host.ID).Generation > host.Slot.Owner.Generation {
					forgetting = append(forgetting, h.Go(func() {
						s.log("admin", fmt.Sprintf("forgets host %d: %v", host.ID, ls.Forget(background, int(host.ID), nil)))
					}))
				}
			}
			h.Await(forgetting...)
		}
	})
}

func (s *storm) witness(id uint64) ondisk.Witness {
	end, ok := ondisk.WitnessEnd(s.geometry(), s.hostIDs)
	if !ok {
		return ondisk.Witness{}
	}
	return ondisk.DecodeWitness(s.disks[0].Sector(2*align + s.geometry().Sectors(end-int(id))))
}
