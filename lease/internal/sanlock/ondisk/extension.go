package ondisk

import "slices"

// An extension is a record of our own, known by its magic. That is followed by a
// version, a body, and in its last four bytes a checksum. Readers ignore body bytes
// they do not know, so a later release can add fields without a new version.
type extension uint32

const (
	slotExtension     extension = 0x4853464c // "LFSH"
	settingsExtension extension = 0x5353464c // "LFSS"
	witnessExtension  extension = 0x5753464c // "LFSW"
	ledgerExtension   extension = 0x4c53464c // "LFSL"
	tagExtension      extension = 0x5453464c // "LFST"
	journalExtension  extension = 0x4a53464c // "LFSJ"
	memberExtension   extension = 0x4d53464c // "LFSM"
)

const (
	extensionVersion = 1
	extensionAt      = 256 // where most begin
)

// in returns the record's bytes in a sector, and those that its checksum covers.
func (x extension) in(sector []byte) (record, summed []byte) {
	switch x {
	case slotExtension:
		// Covering the whole leader ties it to the generation, and protects io_timeout.
		return sector[200:256], sector[:252]
	case journalExtension:
		return sector[144:256], sector[144:252]
	}
	return sector[extensionAt:512], sector[extensionAt:508]
}

// body returns where the fields go.
func (x extension) body(sector []byte) []byte {
	record, _ := x.in(sector)
	return record[8 : len(record)-4]
}

// seal completes a record whose body is filled in.
func (x extension) seal(sector []byte) {
	record, summed := x.in(sector)
	le.PutUint32(record, uint32(x))
	le.PutUint32(record[4:], extensionVersion)
	le.PutUint32(record[len(record)-4:], checksum(summed))
}

// present reports whether the sector has this record. Anything else is absent.
func (x extension) present(sector []byte) bool {
	record, summed := x.in(sector)
	return Magic(record) == uint32(x) && le.Uint32(record[4:]) == extensionVersion && le.Uint32(record[len(record)-4:]) == checksum(summed)
}

// newer reports whether the record has another version, as opposed to a version
// field that is all that is damaged.
func (x extension) newer(sector []byte) bool {
	trial := slices.Clone(sector)
	record, _ := x.in(trial)
	if Magic(record) != uint32(x) || le.Uint32(record[4:]) == extensionVersion {
		return false
	}
	le.PutUint32(record[4:], extensionVersion)
	return !x.present(trial)
}

// garbled reports whether other bytes stand in the record's place.
func (x extension) garbled(sector []byte) bool {
	record, _ := x.in(sector)
	return !x.present(sector) && !Blank(record)
}
