package native

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/area"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// Resources lists them at every depth, each directory before what is in it.
func (ls *Lockspace) Resources() ([]grant.Resource, error) { return ls.list("", true) }

// List returns what is in one directory.
func (ls *Lockspace) List(dir string) ([]grant.Resource, error) { return ls.list(dir, false) }

func (ls *Lockspace) list(dir string, deep bool) (found []grant.Resource, err error) {
	err = ls.read(func(c *catalogue) (err error) {
		found, err = c.list(dir, deep)
		return err
	})
	return found, err
}

func (ls *Lockspace) Lookup(name string) (r grant.Resource, err error) {
	err = ls.read(func(c *catalogue) (err error) {
		r, err = c.lookup(name)
		return err
	})
	return r, err
}

// scan reads a resource that has not been deleted.
func (c *catalogue) scan(r grant.Resource) (store.View, error) {
	if err := c.checkFound(r); err != nil {
		return store.View{}, err
	}
	v, err := c.set.Scan(areaOf(r))
	if err == nil && area.HasEnded(v.Record(), r.Life) {
		err = notFound(r.Name)
	}
	return v, err
}

// contents is scan with the record's data.
func (c *catalogue) contents(r grant.Resource) (store.View, layout.Contents, error) {
	v, err := c.scan(r)
	if err != nil {
		return v, layout.Contents{}, err
	}
	return c.contentsOf(r, v)
}

func (c *catalogue) contentsOf(r grant.Resource, v store.View) (_ store.View, contents layout.Contents, err error) {
	if v.Record().Life != r.Life {
		return v, contents, nil
	}
	v, data, err := c.set.WithData(v)
	if err == nil && area.HasEnded(v.Record(), r.Life) {
		err = notFound(r.Name)
	} else if err == nil {
		contents, err = layout.DecodeContents(data, v.Record().Pins)
	}
	return v, contents, err
}

// withPins is scan with those, which most resources need no further read for.
func (c *catalogue) withPins(r grant.Resource) (store.View, []layout.Pin, error) {
	v, err := c.scan(r)
	if err != nil || v.Record().Pins == 0 {
		return v, nil, err
	}
	v, contents, err := c.contentsOf(r, v)
	return v, contents.Pins, err
}

// Item returns all that a conversion keeps of a resource.
func (ls *Lockspace) Item(r grant.Resource) (item Item, err error) {
	err = ls.read(func(c *catalogue) error {
		v, contents, err := c.contents(r)
		item = Item{r.Name, r.Dir, area.StandingOf(v.Record(), r.Life), contents}
		return err
	})
	return item, err
}

func (ls *Lockspace) Value(r grant.Resource) ([]byte, error) {
	item, err := ls.Item(r)
	if err = cmp.Or(ls.last().check(r), err); err != nil {
		return nil, err
	}
	return bytes.TrimRight(item.Value, "\x00"), nil
}

func (ls *Lockspace) Inspect(r grant.Resource) (s format.Status, err error) {
	err = ls.read(func(c *catalogue) error {
		v, pins, err := c.withPins(r)
		if err == nil {
			s = statusOf(c.set, r, v, pins)
		}
		if err = cmp.Or(err, ls.problem()); errs.IsFlaw(err) {
			s, err = format.Status{Leader: leaderOf(c.set, r.Name, layout.Block{}), Problem: err}, nil
		}
		return err
	})
	return s, err
}

// holdsOf returns the claims that have not been overtaken, oldest first. No block says whether its
// claim has passed, but one that will not is withdrawn in a moment.
func holdsOf(set *store.Set, r grant.Resource, v store.View) (holds []store.Block) {
	gone := set.Gone()
	var live, dead []store.Block
	for _, b := range v.Blocks {
		overtaken := slices.ContainsFunc(v.Blocks, func(o store.Block) bool {
			return o.Turn > b.Turn && (b.Mode == layout.Exclusive || o.Ballot > b.Ballot)
		})
		if b.Seats > 0 && (b.Mode == layout.Unclaimed || b.Brief) {
			b.Mode, b.Brief = layout.Shared, false
		}
		if b.Mode == layout.Unclaimed || b.Brief {
			continue
		} else if b.Generation > gone[b.Slot] {
			live = append(live, b)
		} else if b.Ballot >= r.Life && !overtaken {
			dead = append(dead, b)
		}
	}
	if holds = live; len(live) == 0 {
		holds = dead
	}
	slices.SortStableFunc(holds, func(a, b store.Block) int { return cmp.Compare(a.Turn, b.Turn) })
	if len(holds) > 0 && holds[0].Mode == layout.Exclusive {
		return holds[:1]
	}
	return slices.DeleteFunc(holds, func(b store.Block) bool { return b.Mode == layout.Exclusive })
}

// modified returns the zero time for a life that is a converted token, and no clock's.
func modified(r grant.Resource, s layout.Standing) time.Time {
	if s.Touched != 0 {
		return time.Unix(0, s.Touched)
	} else if made := time.UnixMicro(int64(r.Life)); made.Year() >= 2000 {
		return made
	}
	return time.Time{}
}

func statusOf(set *store.Set, r grant.Resource, v store.View, pins []layout.Pin) (s format.Status) {
	standing := area.StandingOf(v.Record(), r.Life)
	s.Modified, s.Edition = modified(r, standing), area.EditionOf(v, r.Life)
	for _, p := range pins {
		s.Slots, s.Pins = standing.Limit, append(s.Pins, format.Pin{HostID: p.HostID, HostName: p.Name, Since: p.Began.Time(), Note: p.Note})
	}
	var leader layout.Block // the exclusive holder, or else the last
	for _, b := range v.Blocks {
		if b.Granted > max(leader.Granted, r.Life) {
			leader = layout.Block{Host: b.Host, Granted: b.Granted}
		}
	}
	for _, b := range holdsOf(set, r, v) {
		hold, p := holdOf(set, b)
		hold.Process = grant.Process{PID: int(b.PID), Command: b.Command, Note: b.Note}
		if hold.Slots = b.Seats; b.Seats > 0 {
			s.Slots = b.Limit
		}
		if hold.Shared = b.Mode == layout.Shared; !hold.Shared {
			if leader = b.Block; p.Generation == b.Generation {
				hold.HeldFor = max(0, p.Clock-b.Since)
			}
		}
		s.Holds = append(s.Holds, hold)
	}
	for _, b := range area.Waiters(v) {
		if hold, _ := holdOf(set, *b); !hold.Liveness.Gone() {
			s.Waiters = append(s.Waiters, hold)
		}
	}
	s.Leader = leaderOf(set, r.Name, leader)
	return s
}

func holdOf(set *store.Set, b store.Block) (format.Hold, store.Peer) {
	p := set.Peer(b.Slot)
	if p.Generation == b.Generation {
		return format.Hold{Owner: b.Host, Liveness: p.Liveness, HostName: p.Name}, p
	} else if p.Generation > b.Generation {
		return format.Hold{Owner: b.Host, Liveness: delta.Dead}, p
	}
	return format.Hold{Owner: b.Host, Liveness: delta.Unknown}, p
}

// leaderOf spells a block as a leader record. As in sanlock's, the timestamp is 0 unless it is held exclusively.
func leaderOf(set *store.Set, name string, b layout.Block) []format.Field {
	r := leader{name: name, owner: b.Host, lver: b.Granted, checksum: uint32(b.Record.Sum), io: set.Timeouts.IO}
	if b.Mode == layout.Exclusive {
		r.lver, r.timestamp = b.Ballot, timestamp(b.Since)
	}
	return append(r.fields(set), field("write_id", r.owner.Host), field("write_generation", r.owner.Generation), field("write_timestamp", r.timestamp))
}

// leader is what the records of resources and of hosts both show.
type leader struct {
	name            string
	owner           delta.Owner
	lver, timestamp uint64
	checksum        uint32
	io              time.Duration
}

func (l leader) fields(set *store.Set) []format.Field {
	return []format.Field{
		field("magic", fmt.Sprintf("%#x", layout.Magic)), field("version", fmt.Sprintf("%#x", layout.Version)), field("flags", "0x0"),
		field("sector_size", set.SectorSize), field("num_hosts", set.Hosts), field("max_hosts", set.Hosts),
		field("owner_id", l.owner.Host), field("owner_generation", l.owner.Generation), field("lver", l.lver),
		field("space_name", set.Name), field("resource_name", l.name), field("timestamp", l.timestamp),
		field("checksum", fmt.Sprintf("%#x", l.checksum)), field("io_timeout", l.io.Seconds()),
	}
}

func field[T string | int | uint64 | float64](label string, value T) format.Field {
	return format.Field{Label: label, Value: fmt.Sprint(value)}
}

func timestamp(clock time.Duration) uint64 { return max(1, uint64(clock/time.Second)) }
