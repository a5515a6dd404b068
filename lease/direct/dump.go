package direct

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// dumper prints areas without validating them.
type dumper struct {
	disk
	out      io.Writer
	geometry ondisk.Geometry
	detail   int // -f
	end      int64
	sized    bool // with a size, areas of unknown content are skipped rather than the end
}

func (c *call) dump() error {
	d, err := c.newDumper()
	if err != nil {
		return err
	}
	if d.err != nil {
		return announced{fmt.Sprintf("Device %s not found.", d.Path), d.err}
	}
	if err := d.measure(); err != nil {
		return announced{"Cannot find sector_size and align_size, set with -A and -Z.", err}
	}
	return d.areas()
}

// nextFree prints the distance to the first area that dump would stop at.
func (c *call) nextFree() error {
	d, err := c.newDumper()
	if err != nil || d.err != nil {
		return cmp.Or(err, d.err)
	}
	for at := d.Offset; ; at += d.geometry.Align {
		l, err := leaderAt(d.file, at)
		if err != nil && !errors.Is(err, blockio.ErrPastEnd) {
			return err
		}
		if !isLeader(l.Magic) && l.Magic != ondisk.IndexMagic {
			fmt.Fprintln(c.out, at-d.Offset)
			return nil
		}
		if err := d.measure(); err != nil {
			return fmt.Errorf("%w; give -Z and -A", err)
		}
	}
}

func (c *call) newDumper() (d dumper, err error) {
	place, size, rangeErr := parseRange(c.operand)
	g, geometryErr := c.geometry()
	detail, detailErr := c.number("-f", math.MaxInt32)
	if err := cmp.Or(rangeErr, geometryErr, detailErr); err != nil {
		return d, err
	}
	d = dumper{disk: c.open(place, blockio.ReadOnly), out: c.out, geometry: g, detail: detail, end: math.MaxInt64, sized: size > 0}
	if d.sized {
		d.end = d.Offset + size
	}
	return d, nil
}

// measure takes the geometry from the storage, unless it is known.
func (d *dumper) measure() error {
	for at := d.Offset; d.geometry == (ondisk.Geometry{}); at += ondisk.MiB {
		leader, err := leaderAt(d.file, at)
		if at >= d.end || errors.Is(err, blockio.ErrPastEnd) {
			return errors.New("there is no lockspace or resource to take the geometry from")
		} else if err != nil {
			return err
		}
		if isLeader(leader.Magic) {
			d.geometry, _ = leader.Geometry()
		}
	}
	return nil
}

func (d *dumper) areas() error {
	fmt.Fprintf(d.out, "%8s %36s %48s %10s %4s %4s lver", "offset", "lockspace", "resource", "timestamp", "own", "gen")
	d.endLine("/req/mode")
	area := make([]byte, d.geometry.Align)
	for at := d.Offset; at < d.end; at += d.geometry.Align {
		if err := d.file.Read(area, at, ioTimeout); errors.Is(err, blockio.ErrPastEnd) {
			break
		} else if err != nil {
			return err
		}
		switch magic := ondisk.Magic(area); {
		case magic == ondisk.DeltaMagic:
			d.lockspace(at, area)
		case magic == ondisk.ResourceMagic:
			d.resource(at, area)
		case magic == ondisk.IndexMagic:
			d.index(at, area)
		case !d.sized:
			return nil
		}
	}
	return nil
}

// endLine ends a line, first adding the detail if -f asks for it.
func (d *dumper) endLine(detail string) {
	if d.detail == 0 {
		detail = ""
	}
	fmt.Fprintln(d.out, detail)
}

// pad counts bytes, as C does.
func pad(name string, width int) string {
	name = ondisk.Printable(name)
	return strings.Repeat(" ", max(0, width-len(name))) + name
}

func (d *dumper) leader(at int64, l ondisk.Leader) {
	fmt.Fprintf(d.out, "%08d %s %s %010d %04d %04d", at, pad(l.Lockspace, 36), pad(l.Name, 48), l.Timestamp, l.Owner.Host, l.Owner.Generation)
}

func (d *dumper) lockspace(at int64, area []byte) {
	for i := range d.geometry.MaxHosts() {
		sector := d.geometry.Sector(area, i)
		slot := ondisk.DecodeLeader(sector)
		if slot.Owner == (ondisk.Owner{}) {
			continue
		}
		d.leader(at+d.geometry.Sectors(i), slot)
		var bits strings.Builder
		for _, host := range ondisk.SlotBitmap(sector) {
			fmt.Fprintf(&bits, " %d", host)
		}
		d.endLine(bits.String())
	}
}

func (d *dumper) resource(at int64, area []byte) {
	l, request := ondisk.DecodeLeader(area), ondisk.DecodeRequest(d.geometry.Sector(area, 1))
	d.leader(at, l)
	fmt.Fprintf(d.out, " %d", l.Lver)
	d.endLine(fmt.Sprintf("/%d/%d", request.Lver, request.ForceMode))
	for b := range d.geometry.Written(area, 1, min(l.NumHosts, uint64(d.geometry.MaxHosts()))) {
		if v := b.Value; d.detail >= 2 && b.Mbal|v.Owner.Host|b.Lver != 0 {
			fmt.Fprintf(d.out, "dblock[%04d] mbal %d bal %d inp %d inp2 %d inp3 %d lver %d sum %x\n",
				b.Host-1, b.Mbal, b.Bal, v.Owner.Host, v.Owner.Generation, v.Timestamp, b.Lver, b.Checksum)
		}
		if b.Shared {
			fmt.Fprintf(d.out, "%106s%04d %04d SH\n", "", b.Host, b.SharedGeneration)
		}
	}
}

func (d *dumper) index(at int64, area []byte) {
	h := ondisk.DecodeIndexHeader(area)
	lockspace := pad(h.Lockspace, 36)
	fmt.Fprintf(d.out, "%08d %s rindex_header %#x %d %d %d\n", at, lockspace, h.Flags, h.SectorSize, h.MaxResources, h.Offset)
	for within := d.geometry.Sectors(1); d.detail > 0 && within < d.geometry.Align; within += ondisk.EntrySize {
		if e := ondisk.DecodeEntry(area[within:]); e != (ondisk.Entry{}) {
			fmt.Fprintf(d.out, "%08d %s rentry %s %d\n", at+within, lockspace, ondisk.Printable(e.Name), e.Offset)
		}
	}
}
