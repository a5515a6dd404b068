package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestRestoredImage(t *testing.T) {
	onEach(t, anyStorage, func(s *scene) {
		s.begin()
		s.b.hold().release()
		backup := s.a.home + ".copy"
		s.onServer("mkdir -p $(dirname %s); dd if=%s of=%s bs=%s count=4 iflag=direct", backup, s.backing, backup, fmt.Sprint(s.area))
		s.b.hold().release()
		old := s.a.hold()
		time.Sleep(3 * time.Second) // a newer copy may show no step back
		s.onServer("dd if=%s of=%s bs=%s conv=notrunc oflag=direct; rm %s", backup, s.backing, fmt.Sprint(s.area), backup)

		successor := s.b.holdOnceUsable()
		old.expectKilled()
		if !strings.Contains(s.a.readLog()+s.b.readLog(), "level=ERROR") {
			s.Error("no host has logged an error")
		}
		successor.release()
		s.a.holdOnceUsable().handTo(s.b).release()
	})
}

func TestImageRemovedAndCreated(t *testing.T) {
	onEach(t, nfs, func(s *scene) {
		s.format()
		// A holder that merely gets its W/2 will outlast the other host's start.
		s.mount("--fence-timeout 60 "+s.path, s.a)
		old := s.a.hold()
		s.referee.restartTokens()
		s.b.run("rm %s", s.path)
		s.mount("--create jobs "+s.formatOptions()+" "+s.path, s.b)
		successor := s.b.hold()
		old.expectKilled()
		successor.release()
	})
}

func TestMkdirAndRmdir(t *testing.T) {
	onEach(t, nfs, func(s *scene) {
		s.a.run("leasefs init %s %s first", s.formatOptions(), s.dir)
		s.mount(s.formatOptions()+" "+s.dir, s.a, s.b)
		s.a.run("mkdir mnt/jobs")
		s.a.hold().handTo(s.b).release()
		s.b.run("rm mnt/jobs/x")
		s.a.run("rmdir mnt/jobs")
		for _, h := range []*host{s.a, s.b} {
			s.eventually(h.name+" sees nothing left of it", func() bool {
				return h.run("ls mnt; ls -A %s", s.dir) == "first\nfirst.leases"
			})
		}
	})
}
