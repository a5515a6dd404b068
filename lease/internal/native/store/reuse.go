package store

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

// Every scan reads an area and the head, which seldom change. Allocating and decoding
// them anew was most of its work.

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// view is [blockio.File.View] for any device. What use makes of the sectors counts only if there is no error.
func view(dev blockio.Device, off, length int64, timeout time.Duration, use func(sectors []byte)) error {
	if file, ok := dev.(*files.File); ok {
		return file.View(off, int(length), timeout, use)
	}
	b := buffers.Get().(*[]byte)
	defer buffers.Put(b)
	*b = slices.Grow((*b)[:0], int(length))[:length]
	err := dev.Read(*b, off, timeout)
	if err == nil {
		use(*b)
	}
	return err
}

// decoded is a sector and what it says. It never changes.
type decoded[T layout.Label | layout.Heartbeat | layout.Block] struct {
	bytes  [layout.MinSector]byte
	record T
	err    error
}

func (d *decoded[T]) is(sector []byte) bool {
	return d != nil && bytes.Equal(d.bytes[:], sector[:layout.MinSector])
}

// head is a disk's label and heartbeats.
type head struct {
	label *decoded[layout.Label]
	beats []*decoded[layout.Heartbeat]
}

var noBeat = new(decoded[layout.Heartbeat])

// decodeHead decodes only the sectors that differ from last time.
func (d *Disk) decodeHead(sectors []byte) head {
	d.mu.Lock()
	defer d.mu.Unlock()
	h, shared := &d.head, true
	if h.label == nil {
		h.beats = slices.Repeat([]*decoded[layout.Heartbeat]{noBeat}, d.set.Slots())
	}
	if !h.label.is(sectors) {
		h.label = &decoded[layout.Label]{bytes: [layout.MinSector]byte(sectors)}
		h.label.record, h.label.err = layout.DecodeLabel(sectors)
	}
	for slot, beat := range h.beats {
		at := d.set.HeartbeatAt(slot)
		if beat.is(sectors[at:]) {
			continue
		} else if shared { // with earlier callers
			h.beats, shared = slices.Clone(h.beats), false
		}
		beat = &decoded[layout.Heartbeat]{bytes: [layout.MinSector]byte(sectors[at:])}
		beat.err, h.beats[slot] = layout.Decode(&beat.record, layout.Address{Disk: d.ID, Offset: at}, sectors[at:]), beat
	}
	return *h
}

// lastBlock is the one of a slot that was decoded last, in whichever area.
type lastBlock struct {
	decoded[layout.Block]
	at int64
}

func (d *Disk) decodeBlock(a layout.Area, slot int, sector []byte) (*layout.Block, error) {
	at, b := d.set.BlockAt(a, slot), d.blocks[slot].Load()
	if b == nil || b.at != at || !b.is(sector) {
		b = &lastBlock{at: at}
		b.bytes, b.err = [layout.MinSector]byte(sector), layout.Decode(&b.record, layout.Address{Disk: d.ID, Offset: at}, sector)
		d.blocks[slot].Store(b)
	}
	return &b.record, b.err
}
