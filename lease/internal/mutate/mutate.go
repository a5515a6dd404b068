// Package mutate damages sectors for property tests and fuzzers, and bounds
// what the code under test may do about it.
package mutate

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

// EditSize is how many bytes of input make one edit.
const EditSize = 12

var le = binary.LittleEndian

// Bytes returns n bytes that depend only on r.
func Bytes(r *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return b
}

// Apply makes one edit for each EditSize bytes, in sectors of 512 bytes. Most edits
// put a value from the edge of some limit into a field, and repair the
// checksums so that it gets through.
func Apply(edits []byte, sectors ...[]byte) {
	edges := []uint64{
		0, 1, 2, 3, 8, 0x10, 0x11, 0x20, 0x80, 64, 65, 128, 129, 250, 251, 255, 256, 512, 2000, 2001, 4096, 16000, 16001, 128001,
		math.MaxUint16, 1 << 20, math.MaxInt32, 1 << 31, math.MaxUint32, 1 << 32, 1 << 62, math.MaxInt64, 1 << 63, math.MaxUint64 - 1, math.MaxUint64,
	}
	for ; len(edits) >= EditSize; edits = edits[EditSize:] {
		sector, kind, value := sectors[int(edits[0])%len(sectors)], edits[1], edits[4:EditSize]
		// Fields are most dense at the start of a sector, and again of its second half.
		at := int(edits[2]) % []int{56, 56, 200, 256, 48, 256}[edits[3]%6]
		if edits[3]%6 >= 4 {
			at += 256
		}
		switch edge := edges[int(value[0])%len(edges)]; kind % 8 {
		case 0, 1, 2:
			le.PutUint64(sector[at&^7:], edge)
		case 3, 4:
			le.PutUint32(sector[at&^3:], uint32(edge))
		case 5:
			le.PutUint16(sector[at&^1:], uint16(edge))
		case 6:
			copy(sector[at:], value)
		case 7:
			copy(sector, sectors[int(value[0])%len(sectors)])
		}
		if kind < 224 {
			Repair(sector)
		}
	}
}

// Repair makes the checksums of a sector's records right. It knows the layout
// by itself, so that it also checks the encoders.
func Repair(sector []byte) {
	seal := func(from, to int) {
		le.PutUint32(sector[to:], ^crc32.Update(1, crc32.MakeTable(crc32.Castagnoli), sector[from:to]))
	}
	switch le.Uint32(sector) {
	case 0x12212010, 0x06152010, 0x11282016:
		seal(0, 168)
	case 0x01042018, 0x08292011: // an index and a request have none
	default:
		seal(0, 48)
	}
	if string(sector[200:203]) == "LFS" {
		seal(0, 252)
	}
	if string(sector[256:259]) == "LFS" {
		seal(256, 508)
	}
}

// patience is how long a call may take before it counts as hung.
const patience = time.Minute

// Bounded fails the test if fn hangs or allocates more than limit bytes. It
// counts the whole process, so the test must not be parallel.
func Bounded(t testing.TB, what string, limit uint64, fn func()) {
	t.Helper()
	// A panic is the only way to stop fn, and shows where it is.
	defer time.AfterFunc(patience, func() {
		debug.SetTraceback("all")
		panic(t.Name() + ": " + what + " hangs")
	}).Stop()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	fn()
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > limit {
		t.Errorf("%s allocated %d bytes; the limit is %d", what, used, limit)
	}
}
