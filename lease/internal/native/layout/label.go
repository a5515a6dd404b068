package layout

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
)

// MaxShortName is the longest name of a lockspace or a host.
const MaxShortName = format.MaxShortName

// Stage is where a disk is in its life. Hosts use only one that is in service.
type Stage uint8

const (
	Filling Stage = iota + 1 // by init, replace or convert
	InService
	Retiring // convert is copying it
	Filled   // by convert, which has yet to put it in service
	Retired  // its Successor has all that it had
)

// Label is a disk's first sector.
type Label struct {
	Lockspace
	ID    uint64
	Stage Stage
	// Disks are those of the settings of that version, which may since have changed.
	Disks    []uint64
	Settings RecordVersion
	Conversion
	// Fresh says that its file may have only just got its name, so that a host must wait before it joins.
	Fresh bool
}

// Conversion tells one run of convert from others. It is zero unless the disk is retiring or retired.
type Conversion struct {
	// Successor is the UUID of the new lockspace.
	Successor [16]byte
	// Converter digests the machine that it runs on.
	Converter uint64
}

// Lockspace is what all the disks of one have in common.
type Lockspace struct {
	UUID [16]byte
	Name string
	Geometry
	// Timeouts are for hosts that choose none.
	Timeouts delta.Timeouts
	// Floor is below every token.
	Floor uint64
}

// MaxBallot keeps tokens exact as floating-point numbers.
const MaxBallot = 1<<53 - 1

func (*Label) kind() kind { return labelKind }

func (l *Label) fields(c *codec) {
	c.raw(l.UUID[:])
	c.text(MaxShortName, &l.Name)
	l.Geometry.fields(c)
	c.timeouts(&l.Timeouts)
	c.ballot(&l.Floor)
	number(c, 1, &l.Stage)
	list(c, MaxDisks, &l.Disks, word)
	l.Settings.fields(c)
	c.raw(l.Successor[:])
	number(c, 8, &l.Converter)
	c.flag(&l.Fresh)
	c.need(l.Name != "" && l.Stage >= Filling && l.Stage <= Retired && len(l.Disks)%2 == 1 && l.ID != 0 && slices.Contains(l.Disks, l.ID))
}

func (c *codec) timeouts(t *delta.Timeouts) {
	c.millis(4, &t.IO)
	c.millis(4, &t.Fence)
	c.need(t.IO > 0 && t.Fence > 0)
}

func (c *codec) ballot(v *uint64) {
	number(c, 8, v)
	c.need(*v <= MaxBallot)
}

// Encode returns the sector.
func (l *Label) Encode() []byte { return Encode(l, Address{Disk: l.ID}, l.SectorSize) }

// IsNative reports whether a disk that begins so is of this format, sound or not.
func IsNative(sector []byte) bool { return binary.LittleEndian.Uint32(sector) == Magic }

// DecodeLabel gives errs.ErrNotLockspace for a disk of another format, or a blank one.
func DecodeLabel(sector []byte) (Label, error) {
	if IsEmpty(sector) {
		return Label{}, fmt.Errorf("%w: it is blank", errs.ErrNotLockspace)
	} else if !IsNative(sector) {
		return Label{}, fmt.Errorf("%w: it begins with %#08x, not %#x", errs.ErrNotLockspace, binary.LittleEndian.Uint32(sector), Magic)
	}
	var h header
	h.fields(&codec{bytes: sector})
	l := Label{ID: h.disk}
	if err := Decode(&l, Address{Disk: l.ID}, sector); err != nil {
		return Label{}, err
	}
	return l, nil
}
