package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/lease"
)

// leastRejoinPause keeps a short T from filling the log while the storage is away.
const leastRejoinPause = 250 * time.Millisecond

// life takes a Space through its states. Only its goroutine changes them.
type life struct {
	*Space
	guard     fence.Guard  // for the session, or for the next one
	firstJoin chan<- error // nil once it has been told
	made      *lease.Host  // that came with the lockspace, unless it has left
	lastTry   error        // of joining; nil after a session
}

// live runs the space until the mount ends or it is retired. It tells the outcome of
// the first try at joining, if any, and returns that of leaving.
func (s *Space) live(firstJoin chan<- error) error {
	var aside sync.WaitGroup
	defer aside.Wait()
	aside.Go(s.watchDisks)
	if s.Naming.Directories {
		aside.Go(s.learnNames) // a tree can take longer to read than the join
	} else {
		s.learnNames()
	}
	l := &life{Space: s, firstJoin: firstJoin, made: s.Host}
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
			if l.lastTry != nil && !s.sleep(max(leastRejoinPause, s.Lockspace.Info().IOTimeout/2)) || s.ctx.Err() != nil {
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
	err := l.prepare(nil)
	if err == nil && l.made != nil {
		err = l.takeOverHost()
	}
	host := l.made
	if err == nil && host == nil {
		host, err = l.joinAfresh(l.Join.Progress)
	}
	if err != nil {
		l.cannotJoin(failed, err)
		return
	}
	l.begin(host)
}

// takeOverHost readies a host that came with the lockspace. It has joined without our
// fence, so after a crash its leases would have to expire. Where the lockspace looks
// after its own disks a join takes no time, so it leaves to make way for one with the fence.
func (l *life) takeOverHost() error {
	if err := l.made.Ready(l.ctx); err != nil || len(l.Lockspace.Disks()) == 0 {
		return err
	}
	made := l.made
	l.made = nil
	return made.Leave()
}

// joinAfresh lets the engine free the leases of this machine's dead daemons, and of
// this one should it die. If the proof for that is lost meanwhile, they have to expire.
func (l *life) joinAfresh(progress func(string)) (*lease.Host, error) {
	for {
		o, scope := *l.Join, l.guard.Scope()
		o.Progress, o.Fence = progress, scope
		o.StopOrphans = func(ctx context.Context) error {
			// The order matters: a table that has gone before the look must show in the scope.
			return cmp.Or(l.stopOrphans(ctx), l.mount.Fence.CheckScope(l.forFence(), scope))
		}
		if host, err := l.Lockspace.Join(l.ctx, o); !errors.Is(err, fence.ErrOtherScope) {
			return host, err
		}
	}
}

func (l *life) cannotJoin(to state, err error) {
	if l.made != nil {
		err = errors.Join(err, l.made.Leave())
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
	progress := func(message string) {
		l.setState(rejoining, nil)
		l.Log.Info(message)
	}
	var host *lease.Host
	err := l.prepare(last)
	if err == nil && last != nil {
		host, err = last.host.Rejoin(l.ctx, progress)
	}
	// Rejoin keeps the scope of the first join, and has ended the last generation even if it fails.
	if err == nil && last == nil || errors.Is(err, fence.ErrOtherScope) {
		host, err = l.joinAfresh(progress)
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
	return l.stopOrphans(l.ctx)
}

func (l *life) stopOrphans(ctx context.Context) error {
	progress := l.Join.Progress
	if progress == nil || l.firstJoin == nil {
		progress = func(message string) { l.Log.Info(message) }
	}
	return l.mount.Fence.StopOrphans(ctx, l.forFence(), func(holders []string) {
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
	// Nobody will look for us in a file that is gone.
	if err := session.host.Leave(); err != nil && !errors.Is(err, lease.ErrRemoved) {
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
