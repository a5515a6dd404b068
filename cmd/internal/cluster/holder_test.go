package cluster

import (
	"fmt"
	"sync/atomic"
	"time"
)

const (
	tick   = 200 * time.Millisecond
	killed = 128 + 9

	// sayToken uses only builtins, which are far cheaper under emulation.
	sayToken = `read -rd '' page <&9 || true; [[ $page =~ $'\n'(token [0-9]+) ]] && echo "${BASH_REMATCH[1]}" || echo "no token"`
)

// holder is a process that waits for the lease x, and then answers a question
// every tick. It ignores SIGTERM.
type holder struct {
	*job
	host    *host
	settled chan struct{} // closed once hold or refusal is set
	hold    *hold
	refusal string
	alive   atomic.Pointer[time.Time] // the last time at which it surely ran
}

// wait starts a holder.
func (h *host) wait() *holder { return h.startHolder("exec 9<>mnt/jobs/x || exit") }

// hold returns a holder that has the lease.
func (h *host) hold() *holder {
	h.scene.Helper()
	return h.wait().awaitGrant()
}

// holdOnceUsable is hold for a lockspace that may give errors for a while.
func (h *host) holdOnceUsable() *holder {
	h.scene.Helper()
	return h.startHolder("until { exec 9<>mnt/jobs/x; } 2>/dev/null; do sleep 0.5; done").awaitGrant()
}

func (h *host) startHolder(open string) *holder {
	j := h.start("trap '' TERM; %s; %s; while read -r; do echo; done", open, sayToken)
	r := &holder{job: j, host: h, settled: make(chan struct{})}
	r.alive.Store(&time.Time{})
	h.scene.tasks.Go(r.follow)
	return r
}

func (r *holder) follow() {
	referee := r.host.scene.referee
	line, _ := r.next()
	token, ok := parseToken(line)
	if !ok {
		r.refusal = line
		close(r.settled)
		return
	}
	r.hold = referee.grant(r.host.name, token)
	close(r.settled)
	for {
		asked := time.Now()
		r.tell("")
		if _, ok := r.next(); !ok {
			return
		}
		referee.lasted(r.hold, asked)
		r.alive.Store(&asked)
		time.Sleep(tick)
	}
}

func parseToken(line string) (token uint64, ok bool) {
	_, err := fmt.Sscanf(line, "token %d", &token)
	return token, err == nil
}

func (r *holder) awaitGrant() *holder {
	s := r.host.scene
	s.Helper()
	if s.await(r.host.name+" is granted the lease", r.settled); r.hold == nil {
		s.Fatalf("%s got no lease: %s", r.host.name, r.refusal)
	}
	return r
}

// runs reports whether the holder answers from now on, rather than ends.
func (r *holder) runs() bool {
	s, now := r.host.scene, time.Now()
	s.Helper()
	s.eventually(r.host.name+"'s holder answers or ends", func() bool { return r.alive.Load().After(now) || closed(r.ended) })
	return !closed(r.ended)
}

// expectKilled is for a holder that should be gone by now.
func (r *holder) expectKilled() {
	s := r.host.scene
	s.Helper()
	if r.runs() {
		s.Fatalf("%s's holder still runs", r.host.name)
	}
	s.expect(r.job, killed, r.host.name+"'s holder")
}

// release ends a holder, which must have been left alone until now.
func (r *holder) release() {
	s := r.host.scene
	s.Helper()
	if !r.runs() {
		s.Errorf("%s's holder has ended with status %d", r.host.name, r.status)
	}
	r.kill()
	s.await(r.host.name+"'s holder ends", r.ended)
}

// handTo checks that another host waits for this holder, and then follows it.
func (r *holder) handTo(h *host) *holder {
	h.scene.Helper()
	next := h.queue()
	r.release()
	return next.awaitGrant()
}

// queue returns a holder that is seen to wait, unless it is granted or refused first.
func (h *host) queue() *holder {
	h.scene.Helper()
	r, seen := h.wait(), h.watch("x", `$page == *$'\nwaiter '*`)
	defer seen.kill()
	h.scene.eventually(h.name+" waits for the lease", func() bool { return closed(r.settled) || closed(seen.ended) })
	return r
}
