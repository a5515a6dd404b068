package cluster

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// scene is a case on one storage, which begins blank.
type scene struct {
	*testing.T
	storage
	hosts   []*host
	a, b    *host  // the first two
	dir     string // on NFS, a directory of its own
	path    string // the image or the LUN, as hosts see it
	backing string // the same, as the server sees it
	referee *referee
	barrier *barrier
	tasks   sync.WaitGroup // which end with the hosts' jobs
}

// onEach runs a case on those of the chosen storages that suit it, all at once.
func onEach(t *testing.T, suits func(storage) bool, body func(*scene)) {
	storages := slices.DeleteFunc(slices.Clone(site.storages), func(s storage) bool { return !suits(s) })
	if len(storages) == 0 {
		t.Skip("none of the chosen storages suits it")
	}
	if err := site.powerOn(); err != nil {
		site.powerOff()
		t.Fatal(err)
	}
	var scenes, bodies sync.WaitGroup
	var unclean atomic.Bool
	meeting, resume := &barrier{parties: len(storages)}, sync.OnceValue(site.resume)
	bodies.Add(len(storages))
	for _, storage := range storages {
		scenes.Go(func() {
			t.Run(storage.name, func(t *testing.T) {
				s := newScene(t, storage, meeting)
				defer func() {
					meeting.leave()
					// Until then, another scene may pause or reset a machine.
					bodies.Done()
					bodies.Wait()
					if err := errors.Join(resume(), s.finish()); err != nil {
						t.Error(err)
						unclean.Store(true)
					}
				}()
				s.blank()
				body(s)
			})
		})
	}
	scenes.Wait()
	if unclean.Load() {
		site.powerOff()
	}
}

// oneByOne is for a case that measures time, which scenes would take from each other.
func oneByOne(t *testing.T, body func(*scene)) {
	for _, chosen := range site.storages {
		onEach(t, func(s storage) bool { return s.name == chosen.name }, body)
	}
}

func newScene(t *testing.T, st storage, meeting *barrier) *scene {
	s := &scene{T: t, storage: st, barrier: meeting, referee: &referee{t: t}}
	if nfs(st) {
		dir := strings.ReplaceAll(t.Name(), "/", "-")
		s.dir = "/mnt/" + st.name + "/" + dir
		s.path, s.backing = s.dir+"/leases.img", "/srv/share/"+dir+"/leases.img"
	} else {
		s.path, s.backing = "/dev/"+st.name+"-0", "/dev/"+st.luns[0].disk
	}
	for _, g := range site.hosts {
		s.hosts = append(s.hosts, newHost(s, g))
	}
	s.a, s.b = s.hosts[0], s.hosts[1]
	return s
}

func (s *scene) blank() {
	if nfs(s.storage) {
		s.a.run("mkdir %s", s.dir)
	}
	for _, l := range s.luns {
		s.onServer("blkdiscard -f /dev/%s", l.disk)
	}
}

func (s *scene) finish() (err error) {
	for _, h := range s.hosts {
		err = errors.Join(err, h.finish())
	}
	s.tasks.Wait()
	for _, h := range s.hosts {
		if s.Failed() {
			h.showLog()
		}
	}
	return err
}

func (s *scene) onServer(script string, args ...string) {
	s.Helper()
	_, err := site.server.run(fill(script, args))
	rig.Must(s, err)
}

// together waits for the case's other scenes, and then has one of them act for all.
func (s *scene) together(action func() error) {
	s.Helper()
	rig.Must(s, s.barrier.meet(action))
}

// format makes the lockspace "jobs". --force saves a look at each MiB of a LUN.
func (s *scene) format() {
	s.Helper()
	s.a.run("leasefs init --force %s %s jobs", s.formatOptions(), s.path)
}

// check runs on the server, which reads a whole LUN far sooner than a host.
func (s *scene) check() {
	s.Helper()
	s.onServer("leasefs check %s", s.backing)
}

// begin formats, and mounts on the first two hosts.
func (s *scene) begin() {
	s.Helper()
	s.format()
	s.mount(s.path, s.a, s.b)
}

// mount has the hosts join side by side.
func (s *scene) mount(operands string, hosts ...*host) {
	s.Helper()
	var jobs []*job
	for _, h := range hosts {
		jobs = append(jobs, h.startMount(operands))
	}
	for i, j := range jobs {
		s.expect(j, 0, hosts[i].name+"'s mount")
	}
}

// expect waits for a job to end with a status.
func (s *scene) expect(j *job, status int, what string) {
	s.Helper()
	if s.await(what+" ends", j.ended); j.status != status {
		s.Fatalf("%s: exit status %d, want %d\n%s", what, j.status, status, j.output())
	}
}

func (s *scene) await(what string, event <-chan struct{}) {
	s.Helper()
	select {
	case <-event:
	case <-time.After(patience):
		s.Fatalf("gave up waiting until %s", what)
	}
}

func (s *scene) eventually(what string, holds func() bool) {
	s.Helper()
	for until := time.Now().Add(patience); !holds(); time.Sleep(tick) {
		if time.Now().After(until) {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}

// fill puts a word in place of each %s.
func fill(script string, words []string) string {
	for _, word := range words {
		script = strings.Replace(script, "%s", word, 1)
	}
	return script
}
