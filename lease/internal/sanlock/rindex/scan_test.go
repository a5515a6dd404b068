package rindex

import (
	"context"
	"errors"
	"math"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

const mib = ondisk.MiB

// sparse is a device of so many bytes that has only the first sectors of areas.
type sparse struct {
	blockio.Device
	size    int64
	sectors map[int64][]byte
	bad     map[int64]error
	read    int
}

func (d *sparse) SectorSize() int { return 512 }
func (d *sparse) Capacity() int64 { return math.MaxInt64 }

func (d *sparse) Read(p []byte, off int64, _ time.Duration) error {
	if off >= d.size {
		return blockio.ErrPastEnd
	}
	d.read += len(p)
	clear(p[copy(p, d.sectors[off]):])
	return d.bad[off]
}

// resources returns a device with a resource at each of those MiB.
func resources(g ondisk.Geometry, size int64, at ...int64) *sparse {
	d := &sparse{size: size * mib, sectors: map[int64][]byte{}, bad: map[int64]error{}}
	for _, n := range at {
		d.sectors[n*mib] = g.NewSector()
		ondisk.NewResourceLeader(g, "ls", "r", 0).Encode(d.sectors[n*mib])
	}
	return d
}

func wantAt(t *testing.T, areas []Area, want ...int64) {
	t.Helper()
	var got []int64
	for _, a := range areas {
		got = append(got, a.Offset/mib)
	}
	if !slices.Equal(got, want) {
		t.Errorf("found areas at %v MiB, want %v", got, want)
	}
}

func TestScanReadsOneSectorOfEachAreaAndHole(t *testing.T) {
	d := resources(ondisk.Geometry{SectorSize: 4096, Align: 8 * mib}, 40, 0, 8, 19, 32)
	areas, err := Scanner{Device: d}.Scan(context.Background(), nil)
	if wantAt(t, areas, 0, 8, 19, 32); err != nil || d.read != (4+3+5)*512 {
		t.Errorf("read %d bytes, %v", d.read, err)
	}
}

func TestScanKeepsWhatItCannotRead(t *testing.T) {
	d := resources(ondisk.Geometry{SectorSize: 512, Align: mib}, 6, 1, 2, 4)
	last, _ := Scanner{Device: d}.Scan(context.Background(), nil)
	d.sectors[3*mib], d.sectors[4*mib] = d.sectors[4*mib], nil
	for fault, want := range map[error][]int64{syscall.EIO: {1, 2, 3}, blockio.ErrTimeout: {1, 2, 4}} {
		d.bad[2*mib] = fault
		areas, err := Scanner{Device: d}.Scan(context.Background(), last)
		if wantAt(t, areas, want...); !errors.Is(err, fault) {
			t.Errorf("got %v, want %v", err, fault)
		}
	}
}
