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
}

func (*Block) kind() kind { return blockKind }

func (b *Block) fields(c *codec) {
	b.Stamp.fields(c)
	c.host(&b.Host)
	number(c, 1, &b.Mode)
	c.ballot(&b.Ballot)
	c.ballot(&b.Granted)
	c.ballot(&b.Mark)
	b.Coming.fields(c)
	b.Record.fields(c)
	number(c, 8, &b.Turn)
	number(c, 8, &b.Ticket)
	number(c, 8, &b.Passed)
	c.flag(&b.WantsShared)
	c.millis(5, &b.Since)
	number(c, 4, &b.PID)
	c.text(MaxCommand, &b.Command)
	c.text(MaxNote, &b.Note)
	c.need(b.Mode <= Exclusive)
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
	r.Data.fields(c)
}

// Sum tells a record's data from whatever else its buffer has held.
func Sum(data []byte) uint64 {
	digest := sha256.Sum256(data)
	return binary.LittleEndian.Uint64(digest[:])
}
