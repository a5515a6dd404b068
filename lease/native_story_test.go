package lease

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	nlayout "github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// nativeStory is a native storm whose calls and faults a test chooses, for races that are
// too narrow to meet by chance. The referee watches it all the same.
type nativeStory struct {
	*nativeStorm
	main *sim.Host
}

// longTTL is for a host that has to outlast what others wait for.
const longTTL = time.Minute

// tell runs a story with a few seeds, which vary only the order of what it leaves open.
func tell(t *testing.T, shape nativeShape, story func(*nativeStory)) {
	t.Helper()
	for seed := range uint64(3) {
		tellWithSeed(t, seed, shape, story)
	}
}

// tellWithSeed has each joiner take the first open slot.
func tellWithSeed(t *testing.T, seed uint64, shape nativeShape, story func(*nativeStory)) {
	t.Helper()
	shape.Geometry, shape.slotsUsed = nlayout.Geometry{SectorSize: 512, Hosts: 8, Resources: cmp.Or(shape.Resources, 3)}, true
	var trace strings.Builder
	s := newNativeStorm(seed, &trace, func(*rand.Rand) nativePlan {
		return nativePlan{nativeShape: shape, scenario: anythingFails, jitter: 100 * time.Microsecond, fixedIDs: true, sameChoices: true}
	})
	if err := s.run(func(main *sim.Host) { story(&nativeStory{s, main}) }); err != nil {
		lines := strings.SplitAfter(trace.String(), "\n")
		t.Fatalf("\n%sseed %d: %v", strings.Join(lines[max(0, len(lines)-traceTail):], ""), seed, err)
	}
}

var onOneDisk, onThreeDisks = nativeShape{diskCount: 1}, nativeShape{diskCount: 3}

func (s *nativeStory) want(ok bool, otherwise string) {
	if !ok {
		s.violate("story", otherwise)
		s.main.Sleep(0) // which never returns
	}
}

func (s *nativeStory) must(err error) {
	if err != nil {
		s.want(false, err.Error())
	}
}

func (s *nativeStory) wantErr(err, want error) {
	s.want(errors.Is(err, want), "got "+cmp.Or(err, errors.New("success")).Error()+", want "+want.Error())
}

// settle lets every call that can go on do so.
func (s *nativeStory) settle() { s.main.Sleep(50 * time.Millisecond) }

// mounted returns a daemon on a new machine, which has yet to join.
func (s *nativeStory) mounted(ttl time.Duration) *daemon {
	m := s.addMachine()
	m.timeouts, m.skew, m.stopsOrphans = delta.ForTTL(ttl), 0, false
	return s.mountedOn(m)
}

func (s *nativeStory) mountedOn(m *nativeMachine) *daemon {
	d := s.newDaemon(m, m.name())
	d.again = func() {}
	d.mount()
	return d
}

func (s *nativeStory) joinedHost() *membership { return s.mounted(stormTTL).join(nil) }

// newAdmin returns a daemon that keeps out of the first slots.
func (s *nativeStory) newAdmin() *daemon {
	d := s.mounted(stormTTL)
	d.choice = 7
	return d
}

// begin starts a call on a daemon, and returns what waits for its result.
func (s *nativeStory) begin(d *daemon, call func() error) (result func() error) {
	var err error
	done := d.host.Go(func() { err = call() })
	return func() error {
		s.main.Await(done)
		return err
	}
}

func (s *nativeStory) beginJoin(d *daemon) (result func() error) {
	return s.begin(d, func() error { return d.joinOnce(nil) })
}

func (s *nativeStory) create(t *membership, name string) Resource {
	r, _, err := t.Create(background, name)
	s.must(err)
	return r
}

// acquire tells the referee of a grant.
func (s *nativeStory) acquire(t *membership, r Resource, o AcquireOptions) (*job, error) {
	lease, err := t.Acquire(background, r, o)
	if err != nil {
		return nil, err
	}
	j := &job{membership: t, lease: lease, name: r.Name(), shared: o.Shared}
	s.granted(j)
	return j, nil
}

func (s *nativeStory) take(t *membership, r Resource) *job {
	j, err := s.acquire(t, r, AcquireOptions{})
	s.must(err)
	return j
}

func (s *nativeStory) release(j *job) {
	s.released(j)
	s.must(j.lease.Release())
}

func (s *nativeStory) replaceFirstDisk(admin *daemon) {
	s.want(admin.replace(0, s.addDisk(nil)), "the disk was not replaced")
}

func (s *nativeStory) doorOn(disk, slot int) (door nlayout.Door) {
	decodeSector(&door, s.DoorAt(slot), s.disks[disk].Sector(s.DoorAt(slot)))
	return door
}

// calls picks some of a daemon's.
type calls func(disk int, io sim.IO) bool

func allCalls(int, sim.IO) bool { return true }

func allWrites(_ int, io sim.IO) bool { return io.Write }

func writesAt(offset int64) calls {
	return func(_ int, io sim.IO) bool { return io.Write && io.Offset == offset }
}

func readsAt(offset int64) calls {
	return func(_ int, io sim.IO) bool { return !io.Write && io.Offset == offset }
}

func (c calls) on(disks ...int) calls {
	return func(disk int, io sim.IO) bool { return slices.Contains(disks, disk) && c(disk, io) }
}

func callsOn(disks ...int) calls { return calls(allCalls).on(disks...) }

func (s *nativeStory) blockWrites(a nlayout.Area, such func(nlayout.Block) bool) calls {
	return func(_ int, io sim.IO) bool {
		var b nlayout.Block
		return io.Write && io.Offset >= s.BlockAt(a, 0) && io.Offset < s.BlockAt(a+1, 0) && decodeSector(&b, io.Offset, io.Bytes) && such(b)
	}
}

func (s *nativeStory) claims(a nlayout.Area) calls {
	return s.blockWrites(a, func(b nlayout.Block) bool { return b.Mode != nlayout.Unclaimed })
}

func (s *nativeStory) records(a nlayout.Area) calls { return s.blockWrites(a, hasNewRecord) }

// trap decides the fate of some calls, until it is lifted.
type trap struct {
	story  *nativeStory
	sprung bool
	lifted chan struct{}
	held   []*heldWrite
}

func (s *nativeStory) on(d *daemon, c calls, fate func(*link, sim.IO) sim.Fate) *trap {
	t, earlier := &trap{story: s, lifted: make(chan struct{})}, d.script
	d.script = func(l *link, io sim.IO) (sim.Fate, bool) {
		if !env.Closed(t.lifted) && c(l.disk, io) {
			t.sprung = true
			return fate(l, io), true
		} else if earlier != nil {
			return earlier(l, io)
		}
		return sim.Fate{}, false
	}
	return t
}

func (s *nativeStory) fail(d *daemon, c calls) *trap {
	return s.on(d, c, func(*link, sim.IO) sim.Fate { return sim.Fate{Err: syscall.EIO} })
}

// stall stops the callers before the calls begin, so that those do not time out.
func (s *nativeStory) stall(d *daemon, c calls) (t *trap) {
	t = s.on(d, c, func(*link, sim.IO) sim.Fate {
		d.host.Await(t.lifted)
		return sim.Fate{}
	})
	return t
}

// delay keeps writes in flight. With twice they also land at once.
func (s *nativeStory) delay(d *daemon, c calls, twice bool) (t *trap) {
	t = s.on(d, c, func(l *link, io sim.IO) sim.Fate {
		return sim.Fate{Twice: twice, Held: func(release func()) {
			w := &heldWrite{d, l.disk, io, math.MaxInt64, release}
			s.held, t.held = append(s.held, w), append(t.held, w)
		}}
	})
	return t
}

// await returns once a call has met the trap, and the others have gone as far as they can.
func (t *trap) await() *trap {
	for began := t.story.world.Now(); !t.sprung; t.story.main.Sleep(5 * time.Millisecond) {
		t.story.want(t.story.world.Now()-began < 5*stormTTL, "an awaited call has not come")
	}
	t.story.settle()
	return t
}

func (t *trap) lift() {
	close(t.lifted)
	t.story.releaseHeld(func(w *heldWrite) bool { return slices.Contains(t.held, w) })
	t.story.settle()
}
