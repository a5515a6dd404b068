package ondisk

const (
	requestMagic   = 0x08292011
	requestVersion = 0x00010001

	// RequestSector holds a resource's request record.
	RequestSector = 1
)

// What a request asks of the holder's processes.
const (
	RequestForce    = 1 // SIGKILL
	RequestGraceful = 2 // SIGTERM
)

// Request asks a resource's owner to let go.
type Request struct {
	Lver      uint64 // the one that the requester wants
	ForceMode uint32 // 0 for no request
}

// IsRequest reports whether the sector has a request record of a known version.
func IsRequest(sector []byte) bool {
	return Magic(sector) == requestMagic && le.Uint32(sector[4:])>>16 == requestVersion>>16
}

// DecodeRequest decodes without judging; see IsRequest.
func DecodeRequest(sector []byte) Request {
	return Request{le.Uint64(sector[8:]), le.Uint32(sector[16:])}
}

// Encode writes the record.
func (r Request) Encode(sector []byte) {
	le.PutUint32(sector[0:], requestMagic)
	le.PutUint32(sector[4:], requestVersion)
	le.PutUint64(sector[8:], r.Lver)
	le.PutUint32(sector[16:], r.ForceMode)
}
