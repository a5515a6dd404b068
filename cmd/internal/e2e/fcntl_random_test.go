package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// TestRandomFcntlCallsHoldAtLeastWhatALocalDiskWould has one process make each call on a
// local file and then in .flock. The lease may be stronger, until everything is closed.
func TestRandomFcntlCallsHoldAtLeastWhatALocalDiskWould(t *testing.T) {
	const seeds, rounds, steps = 4, 10, 50
	scenes := map[string]func(scene){}
	for seed := range uint64(seeds) {
		scenes[fmt.Sprint("seed ", seed)] = func(s scene) {
			random := rand.New(rand.NewPCG(seed, 0))
			s.a.do(fmt.Sprintf("close(f); paths, fds = (%q, path), ({}, {})", rig.Dir(s)+"/oracle"))
			for range rounds {
				playRandomCalls(s, random, steps)
			}
		}
	}
	playScenes(t, scenes)
}

func playRandomCalls(s scene, random *rand.Rand, steps int) {
	// The kernel lists each of a process's locks under one of its descriptors.
	const oracle = `max([0] + [1 + (b"WRITE" in l) for n in fds[0].values() for l in content(f"/proc/self/fdinfo/{n}").splitlines() if l.startswith(b"lock:")])`
	var calls []string
	defer func() {
		if s.Failed() {
			s.Log("after:\n" + strings.Join(calls, "\n"))
		}
	}()
	both := func(format string, args ...any) {
		calls = append(calls, fmt.Sprintf(format, args...))
		s.a.do("for p, d in zip(paths, fds): " + calls[len(calls)-1])
	}
	var open []int
	pick := func() int { return open[random.IntN(len(open))] }
	span := func() string { return []string{"0, 0", "1, 0", "1, 1", "2, 0"}[random.IntN(4)] }
	named, unsure := false, false // an open may be of either of two files
	for step := range steps {
		switch n := random.IntN(20); {
		case len(open) == 0 || n < 3:
			both("d[%d] = rw(p)", step)
			open, named = append(open, step), true
		case n < 4 && step%2 == 0:
			s.local.do("close(rw(path))") // a removed file opens only while it has a successor
			both("d[%d] = open('/dev/fd/' + str(d[%d]), O_RDWR)", step, pick())
			open, unsure = append(open, step), true
		case n < 4:
			both("d[%d] = dup(d[%d])", step, pick())
			open = append(open, step)
		case n < 5:
			both("dup2(d[%d], d[%d])", pick(), pick())
		case n < 8:
			fd := pick()
			both("close(d.pop(%d))", fd)
			open = slices.DeleteFunc(open, func(other int) bool { return other == fd })
		case n < 14:
			both("lockf(d[%d], %s|NB, %s)", pick(), []string{"SH", "EX"}[n%2], span())
		case n < 17:
			calls = append(calls, fmt.Sprintf("lockf(d[%d], UN, %s)", pick(), span()))
			if got := s.a.send("for d in fds: " + calls[len(calls)-1]).answer(); got != "ok" && (got != "ENOLCK" || !unsure) {
				s.Fatalf("the unlock gives %s", got)
			}
		case named:
			s.a.do("unlink(paths[0])")
			who := []*locker{s.a, s.local}[n%2]
			// A removal that was put off can have taken the successor's name with it.
			got := who.send("unlink(path)").answer()
			calls, named, unsure = append(calls, fmt.Sprintf("unlink by itself=%v: %s", who == s.a, got)), false, true
		}
		// A try on this mount makes the daemon look for closes, so some steps go without.
		want := s.a.send(oracle).answer()
		if want == "0" || random.IntN(4) == 0 {
			continue
		}
		try := map[string]string{"1": "flock(f, EX|NB)", "2": "flock(f, SH|NB)"}[want]
		s.local.want(try, "EAGAIN")
		s.distant.want(try, "EAGAIN")
	}
	for _, fd := range open {
		both("close(d.pop(%d))", fd)
	}
	s.local.do("flock(f, EX); flock(f, UN)")
	s.wantLease("free")
}
