package lease

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// admin runs a command on a machine of its own, and again after each crash.
func (s *nativeStorm) admin(after time.Duration, command func(*daemon)) {
	b := &nativeMachine{kernel: s.world.NewMachine(), timeouts: delta.ForTTL(stormTTL)}
	var start func()
	start = func() {
		d := s.newDaemon(b, "admin")
		d.again = start
		d.host.Go(func() {
			d.host.Sleep(after)
			d.mount()
			command(d)
			d.exit()
		})
	}
	s.unfinished++
	start()
}

// replaceLater often keeps another disk away until then, so that the old one has more to pass on.
func (s *nativeStorm) replaceLater() {
	after := s.world.UpTo(20 * time.Millisecond)
	if s.workAt = after; !s.scenario.mustSucceed() && s.rand.IntN(2) == 0 {
		s.absentUntil[s.pickSoundPlace()], s.lingerUntil = after, oneOf(s.rand, 0, time.Second)
	}
	s.world.After(after, s.startReplacing)
}

func (s *nativeStorm) pickSoundPlace() int {
	return slices.DeleteFunc(s.rand.Perm(s.diskCount), func(place int) bool { return slices.Contains(s.expendable, place) })[0]
}

// startReplacing replaces an expendable disk, after which any other may be lost.
func (s *nativeStorm) startReplacing() {
	if s.calm {
		return
	}
	place, disk := s.expendable[0], s.places[s.expendable[0]]
	if s.rand.IntN(2) == 0 {
		disk = s.addDisk(nil)
	}
	s.replacing, s.workAt = true, max(s.workAt, s.world.Now()+oneOf(s.rand, 0, 300*time.Millisecond, time.Second))
	faults, diskFaults := s.faults, s.diskFaults
	s.admin(0, func(d *daemon) {
		done := d.replace(place, disk)
		for tries := 0; !done && tries < 3; tries++ {
			d.host.Sleep(d.timeouts.Period())
			done = d.replace(place, disk)
		}
		// A fault meanwhile may have damaged the new disk, and so may a late write for the old one in the same place.
		sound := s.diskFaults == diskFaults && !s.everHeld[disk]
		quiet := s.faults == faults && s.quietAt < s.world.Now()
		if s.replacing = false; done && sound && (quiet || !s.scenario.mustSucceed()) && !s.calm {
			s.loseAnotherDisk()
		}
	})
}

func (s *nativeStorm) loseAnotherDisk() {
	s.expendable[0] = s.pickSoundPlace()
	s.say("").Printf("FAULT: %s is wiped", diskPath(s.places[s.expendable[0]]))
	s.disks[s.places[s.expendable[0]]].Wipe()
	s.diskLost, s.actions = true, 6
	s.count(lossAfterReplacement)
}

func (d *daemon) replace(place, disk int) bool {
	ls := d.ls.format.(*native.Lockspace)
	l := &link{daemon: d, disk: disk, Device: d.disks[disk].Attach(d.host)}
	l.Fate, l.Name = l.fate, d.label
	target := native.Target{Path: diskPath(disk), Device: l.Device, File: publisher{publish: func() { d.places[place] = disk }}}
	if d.replacementsBegun++; d.replacementsBegun > 1 && d.replacing {
		d.count(repeatedReplacement)
	}
	d.say(d.label).Printf("replaces %s by %s", ls.Disks()[place].Path, target.Path)
	err := ls.Replace(background, native.Replacement{Old: ls.Disks()[place].Path, New: target, CheckBlank: func(int64, uint64) error { return nil }})
	d.say(d.label).Printf("has replaced: %v", err)
	if err == nil {
		d.count(finishedReplacement)
		d.checkAllOnMajority()
	}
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
	s, on := d.nativeStorm, d.again
	if !slices.Contains(s.daemons, d) {
		s.forgetting--
		return
	}
	d.again = func() {
		s.admin(10*time.Millisecond, func(admin *daemon) {
			admin.forget(d.number)
			s.forgetting--
			on()
		})
	}
	d.reboot()
}

func (d *daemon) forget(id int) {
	d.say(d.label).Printf("forgets host %d", id)
	err := d.ls.Forget(background, id, nil)
	d.say(d.label).Printf("has forgotten host %d: %v", id, err)
	if err == nil {
		d.count(finishedForget)
	}
}

// cleanUp forgets the dead and replaces what is lost, once every write has landed.
func (s *nativeStorm) cleanUp(after time.Duration) {
	if s.cleaningUp {
		return
	}
	s.cleaningUp = true
	s.admin(after+10*time.Millisecond, func(d *daemon) {
		d.forgetSilent()
		for s.replacing {
			d.host.Sleep(d.timeouts.Period())
		}
		for _, place := range s.expendable {
			for s.diskLost && !d.replace(place, s.addDiskOnce(place)) {
				d.host.Sleep(stormTTL)
				d.forgetSilent()
			}
		}
	})
	s.world.After(after+10*stormTTL, func() { s.admin(0, (*daemon).forgetSilent) })
}

// addDiskOnce returns a disk for a place that has had no fault.
func (s *nativeStorm) addDiskOnce(place int) int {
	if s.spares[place] == 0 {
		s.spares[place] = s.addDisk(sim.Image{})
	}
	return s.spares[place]
}

func (d *daemon) forgetSilent() {
	hosts, _ := d.ls.Hosts() // after an error the hosts go on waiting, which is reported
	var forgetting []<-chan struct{}
	for _, h := range hosts {
		forgetting = append(forgetting, d.host.Go(func() { d.forget(h.ID) }))
	}
	d.host.Await(forgetting...)
}
