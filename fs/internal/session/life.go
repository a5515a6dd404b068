package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/lease"
)

// life takes a Space through its states. Only its goroutine changes them.
type life struct {
	*Space
	guard     fence.Guard  // for the session, or for the next one
	firstJoin chan<- error // nil once it has been told
	lastTry   error        // of joining; nil after a session
}

// live runs the space until the mount ends or it is retired. It tells the outcome of
// the first try at joining, if any, and returns that of leaving.
func (s *Space) live(firstJoin chan<- error) error {
	if _, err := s.Resources(); err != nil && !s.retired() {
		s.Log.Warn("cannot list the resources", "error", err)
	}
	l := &life{Space: s, firstJoin: firstJoin}
	defer l.setGuard(nil)
	for {
		switch state, session := s.current(); state {
		case browsing, unjoinable:
			l.browse()
			return nil
		case joining:
			l.join()
		case joined:
			l.serve(session)
		case fencing:
			l.fence(session)
		case failed:
			if l.lastTry != nil && !s.sleep(s.Lockspace.Info().IOTimeout/2) || s.ctx.Err() != nil {
				return nil
			}
			l.rejoin(session)
		case leaving:
			return l.leave(session)
		}
	}
}

// browse watches the hosts, since only time shows which of them live.
func (l *life) browse() {
	for readable := true; ; {
		_, err := l.Lockspace.Hosts()
		if err != nil && readable {
			l.Log.Warn("cannot read the hosts", "error", err)
		} else if err == nil && !readable {
			l.Log.Info("the hosts can be read again")
		}
		readable = err == nil
		if !l.sleep(2 * l.Lockspace.Info().IOTimeout) {
			return
		}
	}
}

// join leads from joining to joined, failed or unjoinable.
func (l *life) join() {
	if err := cmp.Or(l.Lockspace.CheckJoin(*l.Join), l.mount.Fence.Fits(l.forFence())); err != nil {
		l.cannotJoin(unjoinable, err)
		return
	}
	// The holders of the lockspace that had this name must be gone first.
	for _, done := range l.earlier {
		<-done
	}
	go l.watchFile() // not waited for: it may be asking storage that hangs
	host, err := l.Host, l.prepare(nil)
	if err == nil && host != nil {
		err = host.Ready(l.ctx)
	} else if err == nil {
		host, err = l.Lockspace.Join(l.ctx, *l.Join)
	}
	if err != nil {
		l.cannotJoin(failed, err)
		return
	}
	l.begin(host)
}

func (l *life) cannotJoin(to state, err error) {
	if l.Host != nil {
		err = errors.Join(err, l.Host.Leave())
	}
	if l.lastTry = err; l.RetiredBy(err) {
		err = ErrRetired
	} else if l.ctx.Err() == nil {
		l.Log.Warn("cannot join", "error", err)
	}
	l.setState(to, err)
	l.tell(fmt.Errorf("lockspace %q: %w", l.Name, err))
}

// rejoin is one try. It leads from failed, perhaps by way of rejoining, to joined or
// back. last is nil if the space has never been joined.
func (l *life) rejoin(last *session) {
	o := *l.Join
	o.Progress = func(message string) {
		l.setState(rejoining, nil)
		l.Log.Info(message)
	}
	var host *lease.Host
	err := l.prepare(last)
	if err == nil && last != nil {
		host, err = last.host.Rejoin(l.ctx, o.Progress)
	} else if err == nil {
		host, err = l.Lockspace.Join(l.ctx, o)
	}
	if err == nil {
		l.begin(host)
		return
	}
	l.setState(failed, err)
	if (l.lastTry == nil || err.Error() != l.lastTry.Error()) && l.ctx.Err() == nil {
		l.Log.Warn("cannot rejoin yet", "error", err)
	}
	l.lastTry = err
}

// prepare sees to what must come before a join: a guard that no session has used, and
// the end of any holders from an earlier mount.
func (l *life) prepare(last *session) error {
	if l.guard == nil || last != nil && l.guard == last.guard {
		fresh, err := l.mount.Fence.NewGuard(l.forFence())
		if err != nil {
			return err
		}
		l.setGuard(fresh)
	}
	if last != nil {
		return nil
	}
	progress := l.Join.Progress
	if progress == nil {
		progress = func(message string) { l.Log.Info(message) }
	}
	return l.mount.Fence.StopOrphans(l.ctx, l.forFence(), func(holders []string) {
		progress(lease.Printable(fmt.Sprintf("an earlier mount died with leases held; waiting for its holders, which get SIGKILL within half its fence timeout: %v", holders)))
	})
}

// begin leads to joined.
func (l *life) begin(host *lease.Host) {
	session := newSession(l.ctx, host, l.guard, l.mount.Conn, &l.releases, l.Log)
	l.mu.Lock()
	l.session = session
	l.mu.Unlock()
	l.lastTry = nil
	l.setState(joined, nil)
	health := host.Health()
	l.Log.Info("joined", "host_id", health.ID, "generation", health.Generation)
	l.tell(nil)
}

// serve leads from joined to leaving or fencing. Either way the session grants no more.
func (l *life) serve(session *session) {
	go l.observe(session)
	reason := session.watch()
	session.stop(reason)
	if l.retired() && session.count((*grant).inTable) > 0 {
		// Renewing there protects the holders no more, and must not put off the watchdog.
		session.host.Fail(reason)
	} else if reason == context.Cause(l.ctx) {
		l.setState(leaving, nil)
		return
	}
	l.tally.losses.Add(1)
	l.setState(fencing, reason)
	l.Log.Error("the lockspace has failed, and its leases are lost", "error", reason)
}

// fence leads from fencing to failed.
func (l *life) fence(session *session) {
	session.finish(l.problem)
	l.setState(failed, l.problem)
}

// leave leads from leaving to left.
func (l *life) leave(session *session) error {
	defer l.setState(left, nil)
	session.finish(nil)
	if err := session.host.Leave(); err != nil {
		return fmt.Errorf("lockspace %q was not left cleanly, so its leases and host ID stay taken until they expire: %w", l.Name, err)
	}
	l.Log.Info("left")
	return nil
}

func (l *life) forFence() fence.Lockspace { return ForFence(l.Config, l.number, l.Log) }

func (l *life) setGuard(fresh fence.Guard) {
	if l.guard != nil {
		l.guard.Close()
	}
	l.guard = fresh
}

func (l *life) tell(outcome error) {
	if l.firstJoin != nil {
		l.firstJoin <- outcome
		l.firstJoin = nil
	}
}
