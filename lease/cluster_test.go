package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// The simulated lockspace's shape and timeouts.
const (
	sector   = 4096
	align    = ondisk.MiB
	ioLimit  = time.Second
	fence    = 2 * time.Second
	deadTime = 8*ioLimit + fence
)

var background = context.Background()

// cluster is a formatted disk in a simulated world.
type cluster struct {
	*testing.T
	*sim.Host // the test's own
	world     *sim.World
	disk      *sim.Disk
}

// node is a simulated machine with the lockspace open.
type node struct {
	*Host
	c       *cluster
	machine *sim.Host
	device  *sim.Device
	ls      *Lockspace
}

type layout struct {
	hosts, areas int
	ioTimeout    time.Duration
	sector       int // 512 for a value block; helpers that pick sectors know only the default
}

func simulate(t *testing.T, seed uint64, l layout, story func(*cluster)) {
	t.Helper()
	w := sim.NewWorld(seed)
	err := w.Run(time.Hour, func(h *sim.Host) {
		c := &cluster{t, h, w, w.NewDisk(cmp.Or(l.sector, sector), int64(3+cmp.Or(l.areas, 8))*align, nil)}
		c.must(c.format(FormatOptions{Hosts: cmp.Or(l.hosts, 5), IOTimeout: cmp.Or(l.ioTimeout, ioLimit)}))
		story(c)
	})
	if err != nil {
		t.Errorf("%v", err)
	}
	if t.Failed() {
		t.Fatalf("seed %d failed", seed)
	}
}

func (c *cluster) format(o FormatOptions) error {
	o.Align = align
	return formatDevice(c.Host, c.disk.Attach(c.Host), o)
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatalf("at %v: %v", c.world.Now(), err)
	}
}

func (c *cluster) wantErr(err, want error) {
	c.Helper()
	if !errors.Is(err, want) {
		c.Errorf("at %v: got %v, want %v", c.world.Now(), err, want)
	}
}

func (c *cluster) wantHeldBy(err error, id int) {
	c.Helper()
	if held, ok := errors.AsType[*HeldError](err); !ok || held.HostID != id {
		c.Errorf("at %v: got %v, want held by host %d", c.world.Now(), err, id)
	}
}

func (c *cluster) boot(o Options) *node {
	c.Helper()
	return c.start(c.world.NewHost(), o)
}

// restart returns another process on n's machine.
func (n *node) restart() *node { return n.c.start(n.machine.Restart(), Options{}) }

// forget is an admin's, on a machine of its own.
func (c *cluster) forget(id int) error { return c.boot(Options{}).ls.Forget(background, id, nil) }

func (c *cluster) start(process *sim.Host, o Options) *node {
	c.Helper()
	n := &node{c: c, machine: process}
	n.device = c.disk.Attach(n.machine)
	var err error
	n.ls, err = open(n.machine, n.device, o)
	c.must(err)
	return n
}

func (n *node) join(id int) (err error) {
	n.Host, err = n.ls.Join(background, JoinOptions{HostID: id, HostName: "clone", FenceTimeout: fence})
	return err
}

// join returns hosts 1 to count.
func (c *cluster) join(count int) []*node {
	c.Helper()
	nodes := make([]*node, count)
	for i := range nodes {
		nodes[i] = c.boot(Options{})
	}
	together(nodes, func(i int, n *node) { c.must(n.join(i + 1)) })
	return nodes
}

// together runs fn on all the nodes at once, and waits for them.
func together(nodes []*node, fn func(int, *node)) {
	var tasks []<-chan struct{}
	for i, n := range nodes {
		tasks = append(tasks, n.machine.Go(func() { fn(i, n) }))
	}
	nodes[0].c.Await(tasks...)
}

func (n *node) create(name string) Resource {
	n.c.Helper()
	r, _, err := n.Create(background, name)
	n.c.must(err)
	return r
}

// own returns another node's resource as this one would have found it, and seen it to be whole.
func (n *node) own(r Resource) Resource {
	r = newResource(r.Name(), quorum.Disk{Device: n.device, Offset: r.place().Offset})
	n.ls.sanlock().AssumeWhole(r.r)
	return r
}

func (n *node) Acquire(ctx context.Context, r Resource, o AcquireOptions) (*Lease, error) {
	return n.Host.Acquire(ctx, n.own(r), o)
}

func (n *node) try(r Resource) (*Lease, error) {
	return n.Acquire(background, r, AcquireOptions{NoWait: true})
}

func (n *node) tryErr(r Resource) error {
	l, err := n.try(r)
	if err == nil {
		return l.Release()
	}
	return err
}

func (n *node) take(r Resource) *Lease {
	n.c.Helper()
	l, err := n.Acquire(background, r, AcquireOptions{})
	n.c.must(err)
	return l
}

func (n *node) wantState(r Resource, want State) ResourceStatus {
	n.c.Helper()
	s, err := n.ls.Inspect(n.own(r))
	if err != nil || s.State != want {
		n.c.Errorf("%q is %s (%v, %v), want %s", r.Name(), s.State, s.Problem, err, want)
	}
	return s
}

// at makes fn the fate of the node's count-th I/O from now, renewal apart.
func (n *node) at(count int, fn func(sim.IO) sim.Fate) (reached *bool) {
	reached = new(bool)
	n.device.Fate = func(io sim.IO) sim.Fate {
		if io.Offset >= align {
			if count--; count == 0 {
				*reached = true
				return fn(io)
			}
		}
		return sim.Fate{}
	}
	return reached
}

// once gives the fate to the node's first I/O that matches.
func (n *node) once(matches func(sim.IO) bool, fate sim.Fate) {
	n.device.Fate = func(io sim.IO) sim.Fate {
		if !matches(io) {
			return sim.Fate{}
		}
		n.device.Fate = nil
		return fate
	}
}

func writeTo(offset int64) func(sim.IO) bool {
	return func(io sim.IO) bool { return io.Write && io.Offset == offset }
}

func (n *node) crash(sim.IO) sim.Fate {
	n.machine.Crash()
	n.machine.Sleep(0)
	panic("a crashed host ran on")
}

func failWrites(io sim.IO) sim.Fate {
	if io.Write {
		return sim.Fate{Err: syscall.EIO}
	}
	return sim.Fate{}
}

// eachStep tells the story for step 1, 2, ... until the story says that it ran
// out of steps.
func eachStep(t *testing.T, l layout, least int, story func(c *cluster, step int) (reached bool)) {
	step, more := 0, true
	for more {
		step++
		more = false
		t.Run(fmt.Sprint("step ", step), func(t *testing.T) {
			simulate(t, uint64(step), l, func(c *cluster) { more = story(c, step) })
		})
	}
	if step <= least {
		t.Errorf("only %d steps were reached, want at least %d", step-1, least)
	}
}

func (c *cluster) leader(r Resource) ondisk.Leader {
	return ondisk.DecodeLeader(c.disk.Sector(r.place().Offset))
}

func (c *cluster) blockSector(r Resource, host uint64) []byte {
	return c.disk.Sector(r.place().Offset + int64(ondisk.BlockSector(host))*sector)
}

func (c *cluster) block(r Resource, host uint64) ondisk.Block {
	b, _ := ondisk.DecodeBlock(c.blockSector(r, host))
	return b
}

func (c *cluster) putBlock(r Resource, host uint64, b ondisk.Block) {
	clear(c.blockSector(r, host))
	b.Encode(c.blockSector(r, host))
}

func (c *cluster) slot(id int) []byte { return c.disk.Sector(int64(id-1) * sector) }

func editLeader(sector []byte, edit func(*ondisk.Leader)) {
	l := ondisk.DecodeLeader(sector)
	edit(&l)
	l.Encode(sector)
}
