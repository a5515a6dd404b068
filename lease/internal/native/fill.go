package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// fillTimeout limits each I/O on a disk that is not in service yet.
const fillTimeout = time.Minute

// Target is storage that is to become a disk.
type Target struct {
	Path   string
	Device blockio.Device
	File   File
}

// File is what a Target needs beyond reads and writes; see blockio.File.
type File interface {
	Clear(size int64) error
	Extend(size int64) error
	// Publish may be called for any, and more than once.
	Publish() error
}

// filling is a disk that only we write. Its first error ends that.
type filling struct {
	Target
	label layout.Label
	err   error
}

func newID(e env.Env) uint64 { return e.Random() | 1 }

// beginFilling labels the target, once prepare has given it its size.
func beginFilling(t Target, l layout.Label, prepare func(size int64) error) *filling {
	f := &filling{Target: t, label: l}
	if err := prepare(l.Size()); err != nil {
		f.err = fmt.Errorf("%s: %w", t.Path, err)
	}
	f.stage(layout.Filling)
	return f
}

func (f *filling) write(sectors []byte, offset int64) {
	if f.err == nil {
		f.err = f.Device.Write(sectors, offset, fillTimeout)
	}
}

func (f *filling) encode(r layout.Sectored, offset int64) []byte {
	return layout.Encode(r, layout.Address{Disk: f.label.ID, Offset: offset}, f.label.SectorSize)
}

func (f *filling) put(r layout.Sectored, offset int64) { f.write(f.encode(r, offset), offset) }

func (f *filling) stage(s layout.Stage) {
	f.label.Stage = s
	f.write(f.label.Encode(), 0)
}

// scrub empties the sectors in a range that are not. It writes no zeros, which would erase
// something unnoticed if they landed after a later attempt had finished.
func (f *filling) scrub(ctx context.Context, start, end int64) {
	const stride = 2 << 20
	size := int64(f.label.SectorSize)
	for ; start < end && f.err == nil; start += stride {
		sectors, first, last := make([]byte, min(stride, end-start)), int64(-1), int64(0)
		f.err = cmp.Or(f.Device.Read(sectors, start, fillTimeout), context.Cause(ctx))
		for at := int64(0); at < int64(len(sectors)); at += size {
			if !layout.IsEmpty(sectors[at:]) {
				if last = at + size; first < 0 {
					first = at
				}
			}
		}
		if first < 0 {
			continue
		}
		for at := first; at < last; at += size {
			copy(sectors[at:], f.encode(layout.Empty{}, start+at))
		}
		f.write(sectors[first:last], start+first)
	}
}

// putEntrances writes every slot's knock and door.
func (f *filling) putEntrances(of func(slot int) store.Entrance) {
	var knocks, doors []byte
	for slot := range f.label.Slots() {
		e := of(slot)
		knocks, doors = append(knocks, f.encode(&e.Knock, f.label.KnockAt(slot))...), append(doors, f.encode(&e.Door, f.label.DoorAt(slot))...)
	}
	f.write(slices.Concat(knocks, doors), f.label.KnockAt(0))
}

func (f *filling) putData(data []byte, offset int64) {
	if len(data) > 0 {
		f.write(append(slices.Clone(data), make([]byte, f.label.Whole(len(data))-len(data))...), offset)
	}
}

// finish puts the disk in service.
func (f *filling) finish() error {
	if f.stage(layout.InService); f.err != nil {
		return f.err
	}
	return f.File.Publish()
}

func failures(disks []*filling) (err error) {
	for _, f := range disks {
		err = errors.Join(err, f.err)
	}
	return err
}
