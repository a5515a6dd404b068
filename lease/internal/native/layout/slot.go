package layout

import (
	"cmp"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
)

// Stamp orders the copies of a sector that has one writer.
type Stamp struct {
	Generation uint64 // of the slot
	Count      uint64 // rises with each write
}

func (s Stamp) Compare(t Stamp) int {
	if s.Generation != t.Generation {
		return cmp.Compare(s.Generation, t.Generation)
	}
	return cmp.Compare(s.Count, t.Count)
}

func (s *Stamp) fields(c *codec) {
	c.ballot(&s.Generation)
	number(c, 8, &s.Count)
}

// Owner is one generation of a slot.
type Owner struct {
	Slot       int
	Generation uint64
}

func (o *Owner) fields(c *codec) {
	number(c, 2, &o.Slot)
	c.ballot(&o.Generation)
}

// host is the ID and generation that people see. They play no part in exclusion.
func (c *codec) host(o *delta.Owner) {
	number(c, 2, &o.Host)
	c.ballot(&o.Generation)
}

// State is how far a generation has come.
type State uint8

const (
	Joined State = iota + 1
	Ended        // its leases are free, but a write may still land
	Left         // it has begun to open the slot
)

// Limits of a heartbeat.
const (
	MaxDead     = 20
	MaxRequests = 6
)

// Heartbeat is a slot's delta lease.
type Heartbeat struct {
	Stamp
	State    State
	Host     delta.Owner
	Name     string
	Timeouts delta.Timeouts
	Nonce    uint64
	Origin   Origin
	Clock    time.Duration // the writer's own
	// Settings is the version that all its steps go by.
	Settings RecordVersion
	// Recovery is for how long nothing may be granted, after a restore.
	Recovery time.Duration
	Dead     []Owner
	Requests []Request
}

// Origin lets a later process on the same machine tell that this one has ended.
type Origin struct {
	Machine   uint64
	Boot      uint32
	Namespace uint64
	Shares    uint32 // digests the network mounts that its disks are on; 0 for none
	Fence     uint64 // digests whatever can stop its holders; 0 for nothing
}

// Request asks an area's holder to stop.
type Request struct {
	Slot  int
	Area  Area
	Token uint64
	Force bool
}

func (r *Request) fields(c *codec) {
	number(c, 2, &r.Slot)
	number(c, 4, &r.Area)
	c.ballot(&r.Token)
	c.flag(&r.Force)
}

func (*Heartbeat) kind() kind { return heartbeatKind }

func (h *Heartbeat) fields(c *codec) {
	h.Stamp.fields(c)
	number(c, 1, &h.State)
	c.host(&h.Host)
	c.text(MaxShortName, &h.Name)
	c.timeouts(&h.Timeouts)
	number(c, 8, &h.Nonce)
	number(c, 8, &h.Origin.Machine)
	number(c, 4, &h.Origin.Boot)
	number(c, 8, &h.Origin.Namespace)
	number(c, 4, &h.Origin.Shares)
	number(c, 8, &h.Origin.Fence)
	c.millis(5, &h.Clock)
	h.Settings.fields(c)
	c.millis(4, &h.Recovery)
	list(c, MaxDead, &h.Dead, (*Owner).fields)
	list(c, MaxRequests, &h.Requests, (*Request).fields)
	c.need(h.Generation > 0 && h.State >= Joined && h.State <= Left)
}

// Knock names the last host that tried for a generation of a slot, or with no Nonce
// confirms that the door has been opened.
type Knock struct {
	Generation uint64
	Nonce      uint64
	HostID     int
	Name       string
}

func (*Knock) kind() kind { return knockKind }

func (k *Knock) fields(c *codec) {
	c.ballot(&k.Generation)
	number(c, 8, &k.Nonce)
	number(c, 2, &k.HostID)
	c.text(MaxShortName, &k.Name)
}

// Door says whether a generation of a slot is still to be had.
type Door struct {
	Generation uint64
	Open       bool
	// Nonce is set if forget has shut it, to see whether anyone gets in afterwards.
	Nonce uint64
}

func (*Door) kind() kind { return doorKind }

func (d *Door) fields(c *codec) {
	c.ballot(&d.Generation)
	c.flag(&d.Open)
	number(c, 8, &d.Nonce)
}
