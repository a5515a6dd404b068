package ondisk

import "slices"

// An extension is a record of our own: a magic, a version, a body, and in its
// last four bytes a checksum. Readers ignore body bytes they do not know, so
// a later release can add fields without a new version.
type extension struct {
	magic      uint32
	start, end int // within the sector
	from       int // where the checksum's cover begins; at most start
}

const (
	extensionVersion = 1
	extensionHeader  = 8
)

// body returns where the fields go.
func (x extension) body(sector []byte) []byte { return sector[x.start+extensionHeader : x.end-4] }

// seal completes a record whose body is filled in.
func (x extension) seal(sector []byte) {
	le.PutUint32(sector[x.start:], x.magic)
	le.PutUint32(sector[x.start+4:], extensionVersion)
	le.PutUint32(sector[x.end-4:], checksum(sector[x.from:x.end-4]))
}

// present reports whether the sector has this record. Anything else is absent.
func (x extension) present(sector []byte) bool {
	return le.Uint32(sector[x.start:]) == x.magic &&
		le.Uint32(sector[x.start+4:]) == extensionVersion &&
		le.Uint32(sector[x.end-4:]) == checksum(sector[x.from:x.end-4])
}

// newer reports whether the record has another version, as opposed to a version
// field that is all that is damaged.
func (x extension) newer(sector []byte) bool {
	if le.Uint32(sector[x.start:]) != x.magic || le.Uint32(sector[x.start+4:]) == extensionVersion {
		return false
	}
	trial := slices.Clone(sector)
	le.PutUint32(trial[x.start+4:], extensionVersion)
	return !x.present(trial)
}

// garbled reports whether other bytes stand in the record's place.
func (x extension) garbled(sector []byte) bool {
	return !x.present(sector) && !Blank(sector[x.start:x.end])
}
