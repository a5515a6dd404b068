package cluster

import (
	"fmt"
	"testing"
	"time"
)

func TestCounter(t *testing.T) {
	const turns = 10
	onEach(t, anyStorage, func(s *scene) {
		s.format()
		s.mount(s.path, s.hosts...)
		var jobs []*job
		for _, h := range s.hosts {
			j := h.start(`set -e
				for ((turn = 0; turn < %s; turn++)); do
					exec 9<>mnt/jobs/x
					read -r count <mnt/jobs/.lvb/x || count=0
					%s
					read -r
					echo $((count + 1)) 1<>mnt/jobs/.lvb/x
					exec 9>&-
				done`, fmt.Sprint(turns), sayToken)
			jobs = append(jobs, j)
			s.tasks.Go(func() { followTurns(h, j) })
		}
		for i, j := range jobs {
			s.expect(j, 0, s.hosts[i].name+"'s counting")
		}
		s.a.expectValue("x", fmt.Sprint(turns*len(s.hosts)))
		s.check()
	})
}

// followTurns keeps each holder waiting for a moment, so that a second one would show.
func followTurns(h *host, j *job) {
	for line, more := j.next(); more; line, more = j.next() {
		token, ok := parseToken(line)
		if !ok {
			h.scene.Errorf("%s: %s", h.name, line)
			j.kill()
			return
		}
		hold := h.scene.referee.grant(h.name, token)
		time.Sleep(tick)
		h.scene.referee.lasted(hold, time.Now())
		j.tell("")
	}
}
