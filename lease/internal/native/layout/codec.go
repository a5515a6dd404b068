// Package layout is the bytes of the native format: where each record is, and how it is
// spelt. It does no I/O.
//
// A record fills the first 512 bytes of its sector, little-endian:
//
//	magic: 4 | version: 1 | kind: 1 | disk ID: 8 | its fields, then zeros | CRC-32C: 4
//
// The checksum also covers the sector's offset. Readers ignore what follows the fields that
// they know, so fields can be added; a change that they must not miss takes a new version.
package layout

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
)

const (
	// Magic is "LFSN".
	Magic   = 0x4e53464c
	Version = 1

	// MinSector and MaxSector are the two sizes of a sector.
	MinSector = 512
	MaxSector = 4096

	headerSize = 14
	checksumAt = MinSector - 4
)

type kind uint8

const (
	labelKind kind = iota + 1
	heartbeatKind
	knockKind
	doorKind
	blockKind
	emptyKind
)

func (k kind) String() string {
	return [...]string{"", "label", "heartbeat", "knock", "door", "block", "empty sector"}[k]
}

// Sectored is a record that has a sector to itself.
type Sectored interface {
	kind() kind
	fields(*codec)
}

// Address is where a sector belongs.
type Address struct {
	Disk   uint64
	Offset int64
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(sector []byte, offset int64) uint32 {
	return crc32.Update(uint32(offset/MinSector), castagnoli, sector[:checksumAt])
}

type header struct {
	magic   uint32
	version uint8
	kind    kind
	disk    uint64
}

func (h *header) fields(c *codec) {
	number(c, 4, &h.magic)
	number(c, 1, &h.version)
	number(c, 1, &h.kind)
	number(c, 8, &h.disk)
}

// Encode returns a sector of that size. The record must be within its limits.
func Encode(r Sectored, at Address, size int) []byte {
	sector := make([]byte, size)
	c := &codec{bytes: sector[:0], writing: true}
	(&header{Magic, Version, r.kind(), at.Disk}).fields(c)
	if r.fields(c); c.bad || len(c.bytes) > checksumAt {
		panic(fmt.Sprintf("layout: a %v is beyond its limits: %+v", r.kind(), r))
	}
	binary.LittleEndian.PutUint32(sector[checksumAt:], checksum(sector, at.Offset))
	return sector
}

// Empty is read as zeros are. Unlike them it shows as damage if it lands on a later disk.
type Empty struct{}

func (Empty) kind() kind    { return emptyKind }
func (Empty) fields(*codec) {}

var zeros [MinSector]byte

// IsEmpty reports whether a sector was never written.
func IsEmpty(sector []byte) bool { return bytes.Equal(sector[:MinSector], zeros[:]) }

// IsFor reports whether a sector has a record of any kind that belongs at that address.
func IsFor(at Address, sector []byte) bool {
	var h header
	h.fields(&codec{bytes: sector[:checksumAt]})
	return h.isIntact(sector, at.Offset) && h.disk == at.Disk
}

func (h *header) isIntact(sector []byte, offset int64) bool {
	return h.magic == Magic && binary.LittleEndian.Uint32(sector[checksumAt:]) == checksum(sector, offset)
}

// Decode leaves r as it is if the sector is empty. Its errors are errs.ErrDamaged or
// errs.ErrUnsupported.
func Decode(r Sectored, at Address, sector []byte) error {
	if IsEmpty(sector) {
		return nil
	}
	var h header
	c := &codec{bytes: sector[:checksumAt]}
	h.fields(c)
	flaw, what := errs.ErrDamaged, ""
	switch {
	case !h.isIntact(sector, at.Offset):
		what = "fails its checksum"
	case h.version != Version:
		flaw, what = errs.ErrUnsupported, fmt.Sprintf("is of version %d, which needs a later leasefs", h.version)
	case h.kind == emptyKind && h.disk == at.Disk:
		return nil
	case h.kind != r.kind() || h.disk != at.Disk:
		what = "was written for another disk"
	default:
		if r.fields(c); !c.bad {
			return nil
		}
		what = "has a field out of range"
	}
	return fmt.Errorf("%w: the %v at offset %d %s", flaw, r.kind(), at.Offset, what)
}

// codec goes through a record's fields in either direction, so that each is listed once.
type codec struct {
	bytes   []byte // written so far, or left to read
	writing bool
	bad     bool
}

// raw moves as many bytes as v has.
func (c *codec) raw(v []byte) {
	if c.writing {
		c.bytes = append(c.bytes, v...)
	} else if c.need(len(v) <= len(c.bytes)); !c.bad {
		c.bytes = c.bytes[copy(v, c.bytes):]
	}
}

func (c *codec) need(ok bool) { c.bad = c.bad || !ok }

// number takes size bytes. Like the rest, it does not touch v when writing, so a
// record can be encoded for several disks at once.
func number[T ~uint8 | ~uint32 | ~uint64 | ~int | ~int64](c *codec, size int, v *T) {
	if !c.writing && !c.bad && len(c.bytes) >= 8 { // most reads, without a copy
		*v, c.bytes = T(binary.LittleEndian.Uint64(c.bytes)&(1<<(8*size)-1)), c.bytes[size:]
		return
	}
	var b [8]byte
	if c.writing {
		binary.LittleEndian.PutUint64(b[:], uint64(*v))
		c.need(size == 8 || uint64(*v)>>(8*size) == 0)
	}
	if c.raw(b[:size]); !c.writing {
		*v = T(binary.LittleEndian.Uint64(b[:]))
	}
}

func (c *codec) flag(v *bool) {
	var n uint8
	if *v {
		n = 1
	}
	if number(c, 1, &n); !c.writing {
		*v = n != 0
	}
}

func (c *codec) millis(size int, v *time.Duration) {
	n := int64(*v / time.Millisecond)
	if number(c, size, &n); !c.writing {
		*v = time.Duration(n) * time.Millisecond
	}
}

// count is the length of what follows: one byte, or two if the limit needs them.
func (c *codec) count(n, limit int) int {
	number(c, min(1+limit/256, 2), &n)
	if c.need(n <= limit); c.bad {
		return 0
	}
	return n
}

func (c *codec) text(limit int, v *string) {
	if n := c.count(len(*v), limit); c.writing {
		c.bytes = append(c.bytes, *v...)
	} else if c.need(n <= len(c.bytes)); !c.bad {
		*v, c.bytes = string(c.bytes[:n]), c.bytes[n:]
	}
}

func list[T Owner | Request | Disk | Freed | Entry | Past | uint64](c *codec, limit int, v *[]T, each func(*T, *codec)) {
	if n := c.count(len(*v), limit); !c.writing && n > 0 {
		*v = make([]T, n)
	}
	for i := range *v {
		each(&(*v)[i], c)
	}
}

func word(v *uint64, c *codec) { number(c, 8, v) }
