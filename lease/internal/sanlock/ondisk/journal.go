package ondisk

// Change is a kind of write to a sector that has no one owner.
type Change uint8

const (
	NoChange   Change = iota
	SetValue          // the value block, and perhaps a spare
	FormatArea        // the area of an entry
	AddEntry          // the sector of an entry
	DropEntry         // the same, and the index's header
	CloseIndex        // the header
	OpenIndex         // the header
	EditIndex         // any sector of the index, by a repair
)

// SpareValues is how many sectors after the value block can stand in for it.
const SpareValues = 44

// Journal is the last change that a host announced under a lease. It is in the
// host's own sector, where no other host's late write can undo it.
type Journal struct {
	Change Change
	Lver   uint64 // of the hold; the highest is the latest
	// Writer is zero once the change's writes have returned.
	Writer Owner

	// For the index.
	Entry   uint32
	Name    string // that AddEntry adds
	Deleted uint64 // the ledger's lver

	// For the value. Place 0 is the value block, and place n the nth spare.
	Home, Target uint8  // where the value is, and where it is being written
	Sum, OldSum  uint32 // of what is written to the value block, and of what that had
}

// Unfinished reports whether a write of the change may not have returned.
func (j Journal) Unfinished() bool { return j.Writer != Owner{} }

// ValueSum is the checksum by which a Journal knows a value's sector.
func ValueSum(sector []byte) uint32 { return checksum(sector) }
