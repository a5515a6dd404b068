package ondisk

// Witness says who last joined with a host ID. It has a sector of its own in the
// area of the index's lease, which no claim writes.
type Witness struct {
	Generation uint64
	Nonce      Nonce
	Origin
	IOTimeout, FenceTimeout uint16
}

// WitnessEnd returns the sector of the area that follows the witnesses, or false
// if they do not fit beside the dblocks. Host h's is h sectors before it.
func WitnessEnd(g Geometry, hosts int) (sector int, ok bool) {
	end := min(LVBSector, int(g.Align)/g.SectorSize-1)
	return end, HeadSectors(hosts)+hosts <= end
}

// DecodeWitness returns the zero Witness if the sector has none.
func DecodeWitness(sector []byte) Witness {
	if !witnessExtension.present(sector) {
		return Witness{}
	}
	body := witnessExtension.body(sector)
	origin := Origin{le.Uint64(body[24:]), le.Uint32(body[36:]), le.Uint32(body[40:])}
	return Witness{le.Uint64(body), Nonce(body[8:]), origin, le.Uint16(body[32:]), le.Uint16(body[34:])}
}

// Encode writes the witness.
func (w Witness) Encode(sector []byte) {
	body := witnessExtension.body(sector)
	le.PutUint64(body, w.Generation)
	copy(body[8:], w.Nonce[:])
	le.PutUint64(body[24:], w.Machine)
	le.PutUint16(body[32:], w.IOTimeout)
	le.PutUint16(body[34:], w.FenceTimeout)
	le.PutUint32(body[36:], w.Boot)
	le.PutUint32(body[40:], w.Scope)
	witnessExtension.seal(sector)
}
