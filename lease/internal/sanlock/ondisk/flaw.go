package ondisk

import (
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/errs"
)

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
