// Package ondisk turns records into bytes and back. It does no I/O and reads
// no clock. The layout is sanlock's, plus records of our own in bytes that
// sanlock ignores; docs/internals/protocol.md describes both.
//
// Decoders take at least one 512-byte sector and accept any content. Encoders
// fill in a sector that the caller has zeroed.
package ondisk

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

const (
	// MinSector is the smallest sector, within which every record fits.
	MinSector = 512
	// MaxSector is enough to read the first record of an area of any geometry.
	MaxSector = 4096
	// NameSize is the size of a name field, and the longest resource name.
	NameSize = 48
	// MaxShortName is the longest lockspace or host name: sanlock needs a NUL after it.
	MaxShortName = NameSize - 1
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// checksum is CRC-32C preset to 0xFFFFFFFE, with no final inversion.
func checksum(b []byte) uint32 { return ^crc32.Update(1, castagnoli, b) }

// Magic returns the number that says what kind of area a sector begins.
func Magic(sector []byte) uint32 { return le.Uint32(sector) }

// Blank reports whether b is all zeros.
func Blank(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

func getName(field []byte) string {
	name, _, _ := bytes.Cut(field, []byte{0})
	return string(name)
}

func putName(field []byte, name string) {
	if len(name) > len(field) {
		panic("ondisk: name longer than its field: " + name)
	}
	copy(field, name)
}
