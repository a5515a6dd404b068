package lease

import (
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/grant"
)

// These faults leave every clock none the wiser. An overlap cannot be prevented
// after a pause, so the referee wants it ended in time instead.

// killWithin is how soon a machine that resumes must stop a holder that was overtaken.
const killWithin = 2 * time.Second

func (p *process) pause() {
	if now := p.world.Now(); p.number == 1 && now >= p.pausedUntil+killWithin {
		d := p.lasts(3 * p.timeouts.Dead())
		p.pausedUntil, p.storm.lateAt = now+d, now+d
		p.log(p.label, fmt.Sprintf("is paused until %v", p.pausedUntil))
		p.host.Pause(d)
	}
}

// suspect reports whether the use began before others could see that a pause was over.
func (u *use) suspect() bool {
	until := u.life.process.pausedUntil
	return until > 0 && until+killWithin > u.began
}

// overtake excuses a suspect use, and sees to it that its job is stopped in time.
func (s *storm) overtake(u *use) bool {
	if !u.suspect() {
		return false
	}
	u.overtaken = true
	// One that has failed before renewing again still looks dead, and is overtaken at any time.
	var notice time.Duration
	if health := u.life.Health(); health.Err != nil && health.SinceRenewal >= s.world.Now()-u.life.process.pausedUntil {
		notice = 2 * grant.VerifyPeriod
	}
	s.stopsInTime(u, notice)
	return true
}

func (s *storm) stopsInTime(u *use, notice time.Duration) {
	resumes := u.life.process.pausedUntil
	s.world.After(max(notice, resumes+killWithin-s.world.Now()), func() {
		if u.life.process.pausedUntil != resumes {
			s.stopsInTime(u, 0)
		} else if u.holding {
			s.violate("paused hosts", fmt.Sprintf("%v still holds %s, which it lost while it was paused", u.life, u.name))
		}
	})
}

// excuseOverlaps takes a grant, which may itself come from a ballot before a pause.
func (s *storm) excuseOverlaps(u *use, token uint64, listed bool) {
	late := token != 0 && token <= s.tokens[u.name] || !listed
	for _, o := range s.uses {
		if o != u && o.name == u.name && !(o.shared && u.shared) && o.active() && (o.life == u.life || !s.overtake(o)) {
			late = late || o.life != u.life
		}
	}
	if late {
		s.overtake(u)
	}
}

// copyAndRestore copies the disk, and puts the copy back once renewals have followed.
func (s *storm) copyAndRestore() {
	if s.copied || s.indexIsHeld() {
		return
	}
	s.copied = true
	putBack := s.disks[0].Copy()
	var try func()
	try = func() {
		if s.calm {
			return // hosts have begun to exit, with what they remember
		}
		// A renewal that is under way would hide it from its own host.
		if s.indexIsHeld() || s.world.Now() < s.busyAt+10*time.Millisecond {
			s.world.After(time.Millisecond, try)
			return
		}
		s.log("", "the disk is restored")
		putBack()
		s.restored = true
		clear(s.owners)
	}
	d := 1200*time.Millisecond + s.world.UpTo(5*time.Second)
	s.lateAt, s.quietAt = s.world.Now()+d, max(s.quietAt, s.world.Now()+d+time.Second)
	s.world.After(d, try)
}

func (s *storm) indexIsHeld() bool {
	return slices.ContainsFunc(s.lives, func(l *life) bool { return l.holdsArea(2) })
}
