package layout

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
)

// Limits of what a holder shows, in bytes.
const (
	MaxCommand = 16
	MaxNote    = 128
)

// Mode is what a block claims.
type Mode uint8

const (
	Unclaimed Mode = iota
	Shared
	Exclusive
)

// Block is one slot's part in an area.
type Block struct {
	Stamp
	Host delta.Owner

	Mode Mode
	// Brief says that the claim is for a change of the record, or for a seat, and is no hold itself.
	Brief bool
	// Seats are this host's holds of a resource that Limit holders may have at once.
	Seats, Limit int
	// Ballot never goes down. It is an exclusive claim's token.
	Ballot uint64
	// Granted is the token of its last exclusive hold that has ended.
	Granted uint64
	// Mark is the ballot under which a commit was begun that may not have finished.
	Mark uint64
	// Coming is the data of the last commit that was begun, so that a new disk gets it even before its record.
	Coming Data
	Record Record

	// Turn counts the area's claims, and with the rest serves the queue.
	Turn           uint64
	Ticket, Passed uint64
	WantsShared    bool

	Since         time.Duration // when it claimed, by the writer's clock
	PID           uint32
	Command, Note string

	// The rest is the history of the resource with that Life.
	Life  uint64
	Name  string // of the host
	Began Time
	Past  []Past // latest first
	// Remade is the slot's part in the edition.
	Remade uint64
}

func (*Block) kind() kind { return blockKind }

func (b *Block) fields(c *codec) {
	b.Stamp.fields(c)
	c.host(&b.Host)
	number(c, 1, &b.Mode)
	c.flag(&b.Brief)
	number(c, 1, &b.Seats)
	number(c, 1, &b.Limit)
	c.ballot(&b.Ballot)
	c.ballot(&b.Granted)
	c.ballot(&b.Mark)
	b.Coming.fields(c)
	b.Record.fields(c)
	number(c, 6, &b.Turn)
	number(c, 8, &b.Ticket)
	number(c, 8, &b.Passed)
	c.flag(&b.WantsShared)
	c.millis(5, &b.Since)
	number(c, 4, &b.PID)
	c.text(MaxCommand, &b.Command)
	c.text(MaxNote, &b.Note)
	c.ballot(&b.Life)
	c.text(MaxShortName, &b.Name)
	b.Began.fields(c)
	list(c, maxPast, &b.Past, func(p *Past, c *codec) { p.fields(c, b.Name) })
	if b.Remade != 0 || !c.writing && len(c.bytes) >= remadeSize { // a 0 needs no room
		number(c, remadeSize, &b.Remade)
	}
	c.need(b.Mode <= Exclusive && b.Seats <= b.Limit)
}

// RecordVersion orders an area's commits.
type RecordVersion struct {
	Ballot uint64
	Count  uint64 // among those of one hold
}

func (v RecordVersion) Compare(w RecordVersion) int {
	return cmp.Or(cmp.Compare(v.Ballot, w.Ballot), cmp.Compare(v.Count, w.Count))
}

func (v *RecordVersion) fields(c *codec) {
	c.ballot(&v.Ballot)
	number(c, 8, &v.Count)
}

// Record is an area's durable state. The zero value is that of one never committed.
type Record struct {
	Version RecordVersion
	// Author is the ballot that made it. Settling changes only the version.
	Author uint64
	// Life tells apart the resources that have had the area.
	Life  uint64
	Ended bool
	Standing
	Data
}

// Data tells what is in one of the two buffers of a block's slot.
type Data struct {
	Buffer, Size int
	Sum          uint64
}

func (d *Data) fields(c *codec) {
	number(c, 1, &d.Buffer)
	number(c, 2, &d.Size)
	number(c, 8, &d.Sum)
	c.need(d.Buffer <= 1)
}

func (r *Record) fields(c *codec) {
	r.Version.fields(c)
	c.ballot(&r.Author)
	c.ballot(&r.Life)
	c.flag(&r.Ended)
	r.Standing.fields(c)
	r.Data.fields(c)
}

// Sum tells a record's data from whatever else its buffer has held.
func Sum(data []byte) uint64 {
	digest := sha256.Sum256(data)
	return binary.LittleEndian.Uint64(digest[:])
}
