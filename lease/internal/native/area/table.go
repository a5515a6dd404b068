package area

import (
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/member"
	"github.com/leasefs/leasefs/lease/internal/queue"
)

// Table has those of a member's blocks that are in use. It has one in each area, in which
// a claim, a waiter's ticket and any number of seats can meet.
type Table struct {
	member *member.Member

	mu     sync.Mutex
	blocks map[layout.Area]*ownBlock
	recent []layout.Area // each is a user of its block
}

// maxRecent is how many blocks are remembered while nothing else uses them.
const maxRecent = 256

// NewTable returns an empty one.
func NewTable(m *member.Member) *Table {
	return &Table{member: m, blocks: map[layout.Area]*ownBlock{}}
}

// NewClaim returns one that has read nothing yet.
func (t *Table) NewClaim(a layout.Area, purpose Purpose, p grant.Process) *Claim {
	m := t.member
	return &Claim{Purpose: purpose, table: t, member: m, set: m.Set, area: a, process: p, place: queue.Place{Host: m.Owner().Host}}
}

// ownBlock is our block as last begun.
type ownBlock struct {
	users int // under Table.mu

	line env.Line // orders the use of the rest
	layout.Block
	resumed   bool
	durable   layout.Stamp // of the last that a majority took
	wroteAt   time.Duration
	scannedAt time.Duration
	claimant  *Claim
	seats     []*Claim // the last is shown
}

// with runs fn in its turn at our block.
func (c *Claim) with(fn func() error) error {
	t := c.table
	if c.own == nil {
		c.own = t.use(c.area)
	}
	err := c.own.line.Do(c.set.Env, fn)
	if !c.Outstanding() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.drop(c.area)
		c.own = nil
	}
	return err
}

func (t *Table) use(a layout.Area) *ownBlock {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.blocks[a] == nil {
		t.blocks[a] = &ownBlock{users: 1}
		if t.recent = append(t.recent, a); len(t.recent) > maxRecent {
			t.drop(t.recent[0])
			t.recent = t.recent[1:]
		}
	}
	t.blocks[a].users++
	return t.blocks[a]
}

// drop runs under t.mu.
func (t *Table) drop(a layout.Area) {
	if t.blocks[a].users--; t.blocks[a].users == 0 {
		delete(t.blocks, a)
	}
}

// resume keeps what the slot's earlier claims and owners have left.
func (b *ownBlock) resume(seen layout.Block) {
	b.resumed, b.Block = true, layout.Block{
		Ballot: seen.Ballot, Granted: seen.Granted, Mark: seen.Mark, Coming: seen.Coming, Record: seen.Record,
		Turn: seen.Turn, Passed: seen.Passed, Life: seen.Life, Past: seen.Past, Remade: seen.Remade,
	}
	if lost, ok := HoldIn(seen); ok {
		b.remember(lost)
	}
}

// enter forgets the history of the area's earlier resource.
func (b *ownBlock) enter(life uint64) {
	if life > b.Life {
		b.Life, b.Past, b.Remade = life, nil, 0
	}
}

// describe fills in whose hold it is.
func (b *ownBlock) describe() {
	shown := new(Claim)
	if b.Seats = len(b.seats); b.claimant != nil && !b.Brief {
		shown = b.claimant
	} else if b.Seats > 0 {
		shown = b.seats[b.Seats-1]
	}
	b.PID, b.Command, b.Note, b.Began = uint32(shown.process.PID), shown.command(), shown.process.Note, shown.hold.Began
	b.Trim()
}

func (b *ownBlock) show(seat *Claim) {
	b.seats = append(slices.DeleteFunc(b.seats, func(c *Claim) bool { return c == seat }), seat)
}
