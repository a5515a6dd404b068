package lease

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// admin runs a command on a machine of its own, and again after each crash.
func (g *gale) admin(after time.Duration, command func(*daemon)) {
	b := &box{kernel: g.world.NewMachine(), timeouts: delta.ForTTL(galeTTL)}
	var start func()
	start = func() {
		d := g.newDaemon(b, "admin")
		d.again = start
		d.host.Go(func() {
			d.host.Sleep(after)
			d.mount()
			command(d)
			d.exit()
		})
	}
	g.unfinished++
	start()
}

// startReplacing replaces a weak disk, after which any other may be lost.
func (g *gale) startReplacing() {
	if g.calm {
		return
	}
	place, disk := g.weak[0], g.places[g.weak[0]]
	if g.rand.IntN(2) == 0 {
		disk = g.addDisk(nil)
	}
	g.replacing, g.encoreAt = true, max(g.encoreAt, g.world.Now()+oneOf(g.rand, 0, 300*time.Millisecond, time.Second))
	faults := g.faults
	g.admin(0, func(d *daemon) {
		for tries := 0; !d.replace(place, disk) && tries < 3; tries++ {
			d.host.Sleep(d.timeouts.Period())
		}
		// A fault meanwhile may have hit the new disk, or may yet.
		if g.replacing = false; g.faults == faults && g.quietAt < g.world.Now() && len(g.held) == 0 && len(g.weak) == 1 && !g.calm {
			g.weak[0] = (place + 1) % g.diskCount
			g.say("").Printf("FAULT: %s is wiped", diskPath(g.places[g.weak[0]]))
			g.disks[g.places[g.weak[0]]].Wipe()
			g.ruined, g.actions = true, 6
		}
	})
}

func (d *daemon) replace(place, disk int) bool {
	ls := d.ls.format.(*native.Lockspace)
	l := &link{daemon: d, disk: disk, Device: d.disks[disk].Attach(d.host)}
	l.Fate, l.Name = l.fate, d.label
	target := native.Target{Path: diskPath(disk), Device: l.Device, File: publisher{publish: func() { d.places[place] = disk }}}
	d.say(d.label).Printf("replaces %s by %s", ls.Disks()[place].Path, target.Path)
	err := ls.Replace(background, native.Replacement{Old: ls.Disks()[place].Path, New: target, CheckBlank: func(int64) error { return nil }})
	d.say(d.label).Printf("has replaced: %v", err)
	return err == nil
}

// publisher tells when hosts may be given a new disk.
type publisher struct {
	blankFile
	publish func()
}

func (p publisher) Publish() error {
	p.publish()
	return nil
}

// powerOff has the admin forget the machine, which stays off until then.
func (d *daemon) powerOff() {
	g, on := d.gale, d.again
	if !slices.Contains(g.daemons, d) {
		g.forgetting--
		return
	}
	d.again = func() {
		g.admin(10*time.Millisecond, func(admin *daemon) {
			admin.forget(d.number)
			g.forgetting--
			on()
		})
	}
	d.reboot()
}

func (d *daemon) forget(id int) {
	d.say(d.label).Printf("forgets host %d", id)
	err := d.ls.Forget(background, id, nil)
	d.say(d.label).Printf("has forgotten host %d: %v", id, err)
}

// sweep forgets the dead and replaces what is ruined, once every write has landed.
func (g *gale) sweep(after time.Duration) {
	if g.sweeping {
		return
	}
	g.sweeping = true
	g.admin(after+10*time.Millisecond, func(d *daemon) {
		d.forgetSilent()
		for g.replacing {
			d.host.Sleep(d.timeouts.Period())
		}
		for _, place := range g.weak {
			for g.ruined && !d.replace(place, g.addDiskOnce(place)) {
				d.host.Sleep(galeTTL)
				d.forgetSilent()
			}
		}
	})
	g.world.After(after+10*galeTTL, func() { g.admin(0, (*daemon).forgetSilent) })
}

// addDiskOnce returns a disk for a place that has had no fault.
func (g *gale) addDiskOnce(place int) int {
	if g.spares[place] == 0 {
		g.spares[place] = g.addDisk(sim.Image{})
	}
	return g.spares[place]
}

func (d *daemon) forgetSilent() {
	hosts, _ := d.ls.Hosts() // after an error the hosts go on waiting, which is reported
	var forgetting []<-chan struct{}
	for _, h := range hosts {
		forgetting = append(forgetting, d.host.Go(func() { d.forget(h.ID) }))
	}
	d.host.Await(forgetting...)
}
