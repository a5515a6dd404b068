package ondisk

import (
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
)

// Magic numbers.
const (
	DeltaMagic    = 0x12212010
	ResourceMagic = 0x06152010
	ClearedMagic  = 0x11282016
	IndexMagic    = 0x01042018
)

const (
	deltaVersion    = 0x00030004
	resourceVersion = 0x00060004

	// FlagShortHold marks an owner that only passes through, to become a sharer.
	FlagShortHold = 0x1
	alignFlags    = 0xF0

	leaderSummed = 168
)

// Owner is one life of a host: a host ID and the generation in which it joined.
type Owner = delta.Owner

// Leader is the record at the head of a resource, and of each host's slot.
type Leader struct {
	Magic, Version, Flags, SectorSize uint32
	NumHosts, MaxHosts                uint64
	Owner                             Owner
	Lver                              uint64
	Lockspace                         string
	Name                              string // of the resource; in a slot, of the host
	Timestamp                         uint64 // 0 means free
	Checksum                          uint32 // as read; Encode computes a new one
	IOTimeout                         uint16
	Writer                            Owner // in a slot, the event fields
	WriteTimestamp                    uint64

	unused1  uint64
	unused2  uint16
	computed uint32 // the checksum of the bytes that were read
}

// DecodeLeader decodes without judging; see CheckSlot and CheckResource.
func DecodeLeader(b []byte) Leader {
	return Leader{
		Magic:          le.Uint32(b[0:]),
		Version:        le.Uint32(b[4:]),
		Flags:          le.Uint32(b[8:]),
		SectorSize:     le.Uint32(b[12:]),
		NumHosts:       le.Uint64(b[16:]),
		MaxHosts:       le.Uint64(b[24:]),
		Owner:          Owner{Host: le.Uint64(b[32:]), Generation: le.Uint64(b[40:])},
		Lver:           le.Uint64(b[48:]),
		Lockspace:      getName(b[56:104]),
		Name:           getName(b[104:152]),
		Timestamp:      le.Uint64(b[152:]),
		unused1:        le.Uint64(b[160:]),
		Checksum:       le.Uint32(b[168:]),
		unused2:        le.Uint16(b[172:]),
		IOTimeout:      le.Uint16(b[174:]),
		Writer:         Owner{Host: le.Uint64(b[176:]), Generation: le.Uint64(b[184:])},
		WriteTimestamp: le.Uint64(b[192:]),
		computed:       checksum(b[:leaderSummed]),
	}
}

// Encode writes the record with a fresh checksum.
func (l Leader) Encode(b []byte) {
	le.PutUint32(b[0:], l.Magic)
	le.PutUint32(b[4:], l.Version)
	le.PutUint32(b[8:], l.Flags)
	le.PutUint32(b[12:], l.SectorSize)
	le.PutUint64(b[16:], l.NumHosts)
	le.PutUint64(b[24:], l.MaxHosts)
	le.PutUint64(b[32:], l.Owner.Host)
	le.PutUint64(b[40:], l.Owner.Generation)
	le.PutUint64(b[48:], l.Lver)
	putName(b[56:104], l.Lockspace)
	putName(b[104:152], l.Name)
	le.PutUint64(b[152:], l.Timestamp)
	le.PutUint64(b[160:], l.unused1)
	le.PutUint32(b[168:], checksum(b[:leaderSummed]))
	le.PutUint16(b[172:], l.unused2)
	le.PutUint16(b[174:], l.IOTimeout)
	le.PutUint64(b[176:], l.Writer.Host)
	le.PutUint64(b[184:], l.Writer.Generation)
	le.PutUint64(b[192:], l.WriteTimestamp)
}

// Sector encodes the record as the smallest write of storage with that sector size.
// The record does not give the size, so that no field can make it reach a neighbour.
func (l Leader) Sector(size int) ([]byte, error) {
	if int64(l.SectorSize) < int64(size) {
		return nil, fmt.Errorf("%w: sector size %d is below the storage's %d", errs.ErrInvalid, l.SectorSize, size)
	}
	sector := make([]byte, size)
	l.Encode(sector)
	return sector, nil
}

// Held reports whether the record names a present owner.
func (l Leader) Held() bool { return l.Timestamp != 0 }

// Geometry returns the shape that the record declares for its area.
func (l Leader) Geometry() (Geometry, error) {
	return storedGeometry(l.SectorSize, l.Flags&alignFlags>>4)
}

// Intact reports whether the decoded bytes matched their checksum.
func (l Leader) Intact() bool { return l.Checksum == l.computed }

// Flaw is why a record cannot be used. It is errs.ErrDamaged or errs.ErrUnsupported.
type Flaw struct {
	Code int // sanlock's result code
	// Replaced says that the record is sound, but cleared or another's.
	Replaced bool
	kind     error
	reason   string
}

func damaged(code int, reason string) *Flaw {
	return &Flaw{Code: code, kind: errs.ErrDamaged, reason: reason}
}

func replaced(code int, reason string) *Flaw {
	return &Flaw{Code: code, Replaced: true, kind: errs.ErrDamaged, reason: reason}
}

func unsupported(reason string) *Flaw {
	return &Flaw{Code: CodeVersion, kind: errs.ErrUnsupported, reason: reason}
}

// sanlock's result codes for a bad leader.
const (
	CodeMagic     = -223
	CodeVersion   = -224
	CodeGeometry  = -225
	CodeLockspace = -226
	CodeName      = -227
	CodeNumHosts  = -228
	CodeChecksum  = -229
)

func (f *Flaw) Error() string { return fmt.Sprintf("%v: %s", f.kind, f.reason) }
func (f *Flaw) Unwrap() error { return f.kind }

// CheckSlot returns a *Flaw unless l is a usable slot of the lockspace.
func (l Leader) CheckSlot(lockspace string) error {
	return l.check(Leader{Magic: DeltaMagic, Version: deltaVersion, Flags: alignFlags, Lockspace: lockspace, Name: l.Name})
}

// CheckResource returns a *Flaw unless l is a usable leader of the resource.
func (l Leader) CheckResource(lockspace, name string) error {
	err := l.check(Leader{Magic: ResourceMagic, Version: resourceVersion, Flags: alignFlags | FlagShortHold, Lockspace: lockspace, Name: name})
	if err != nil {
		return err
	}
	g, _ := l.Geometry()
	if l.NumHosts < 1 || l.NumHosts > l.MaxHosts || l.MaxHosts > uint64(g.MaxHosts()) {
		return damaged(CodeNumHosts, fmt.Sprintf("num_hosts %d and max_hosts %d do not fit geometry %v", l.NumHosts, l.MaxHosts, g))
	}
	return nil
}

// check tests in sanlock's order, so that the code is sanlock's. The words put
// a bad checksum first: one flipped bit is damage, not a newer version.
func (l Leader) check(want Leader) error {
	var flaw *Flaw
	_, geometryErr := l.Geometry()
	switch {
	case l.Magic == ClearedMagic && want.Magic == ResourceMagic:
		flaw = replaced(CodeMagic, "the area was cleared")
	case l.Magic != want.Magic:
		return damaged(CodeMagic, fmt.Sprintf("magic is %#x, not %#x", l.Magic, want.Magic))
	case l.Version>>16 != want.Version>>16:
		flaw = unsupported(fmt.Sprintf("its format version is %d, and only %d is known", l.Version>>16, want.Version>>16))
	case l.Lockspace != want.Lockspace:
		flaw = replaced(CodeLockspace, fmt.Sprintf("it belongs to lockspace %q, not %q", l.Lockspace, want.Lockspace))
	case l.Name != want.Name:
		flaw = replaced(CodeName, fmt.Sprintf("it is named %q, not %q", l.Name, want.Name))
	case !l.Intact():
		flaw = damaged(CodeChecksum, "")
	case l.Flags&^want.Flags != 0:
		flaw = unsupported(fmt.Sprintf("it has unknown flags %#x", l.Flags&^want.Flags))
	case geometryErr != nil:
		flaw = damaged(CodeGeometry, fmt.Sprintf("sector size %d with flags %#x is not a geometry", l.SectorSize, l.Flags))
	default:
		return nil
	}
	if !l.Intact() {
		return damaged(flaw.Code, fmt.Sprintf("checksum is %#x, but the content sums to %#x", l.Checksum, l.computed))
	}
	return flaw
}
