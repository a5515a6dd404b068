package ondisk

// Nonce tells apart hosts that are otherwise alike, such as clones.
type Nonce [16]byte

// Origin says where a host's writes may be waiting. It is zero for sanlock.
type Origin struct {
	// Machine stays the same over a reboot, and Boot does not.
	Machine uint64
	Boot    uint32
	// Scope is a digest of the network namespace and the network mounts. A process
	// can wait for another's writes only through the same ones.
	Scope uint32
}

// Slot is a host's sector of the lockspace: its delta lease.
type Slot struct {
	Leader
	// FenceTimeout is the host's W in seconds, or 0 if it publishes none.
	FenceTimeout uint16
	Nonce        Nonce
	// Unconfirmed marks a claim whose writer does not know yet whether it has won.
	Unconfirmed bool
	Origin
	// Recovering says that the storage has gone back in time, and that holders
	// from before may still run. Floor is an lver that every later grant exceeds.
	Recovering bool
	Floor      uint64
	// Garbled says that bytes stand where W belongs but cannot be trusted, and
	// so neither can IOTimeout.
	Garbled bool
}

const (
	slotUnconfirmed = 0x1
	slotRecovering  = 0x2
)

// DecodeSlot decodes without judging; see CheckSlot.
func DecodeSlot(sector []byte) Slot {
	s := Slot{Leader: DecodeLeader(sector)}
	if slotExtension.present(sector) {
		body := slotExtension.body(sector)
		s.Nonce, s.FenceTimeout, s.Unconfirmed = Nonce(body), le.Uint16(body[16:]), body[18]&slotUnconfirmed != 0
		s.Recovering, s.Machine, s.Floor = body[18]&slotRecovering != 0, le.Uint64(body[20:]), le.Uint64(body[28:])
		s.Boot, s.Scope = le.Uint32(body[36:]), le.Uint32(body[40:])
	} else {
		s.Garbled = slotExtension.garbled(sector)
	}
	return s
}

// SlotIsNewer reports whether a slot is Garbled by a record of an unknown version.
func SlotIsNewer(sector []byte) bool { return slotExtension.newer(sector) }

// Encode writes the slot with an empty host bitmap.
func (s Slot) Encode(sector []byte) {
	s.Leader.Encode(sector)
	if s.FenceTimeout != 0 {
		body := slotExtension.body(sector)
		copy(body, s.Nonce[:])
		le.PutUint16(body[16:], s.FenceTimeout)
		if s.Unconfirmed {
			body[18] |= slotUnconfirmed
		}
		if s.Recovering {
			body[18] |= slotRecovering
		}
		le.PutUint64(body[20:], s.Machine)
		le.PutUint64(body[28:], s.Floor)
		le.PutUint32(body[36:], s.Boot)
		le.PutUint32(body[40:], s.Scope)
		slotExtension.seal(sector)
	}
}

// SlotBitmap lists the hosts that the slot's owner is asking for attention.
func SlotBitmap(sector []byte) []int {
	if Blank(sector[256:MinSector]) {
		return nil
	}
	var hosts []int
	for i := range 256 * 8 {
		if sector[256+i/8]&(1<<(i%8)) != 0 {
			hosts = append(hosts, i+1)
		}
	}
	return hosts
}

// SetSlotBit adds a host to the slot's bitmap.
func SetSlotBit(sector []byte, host uint64) { sector[256+(host-1)/8] |= 1 << ((host - 1) % 8) }

// NewLockspace returns a whole lockspace area. Its first sector must be written
// last: that is what makes the lockspace exist.
func NewLockspace(g Geometry, name string, ioTimeout uint16) []byte {
	area := make([]byte, g.Align)
	slot := Leader{
		Magic: DeltaMagic, Version: deltaVersion, Flags: g.leaderFlag(), SectorSize: uint32(g.SectorSize),
		MaxHosts: 1, Lockspace: name, IOTimeout: ioTimeout,
	}
	for i := range g.MaxHosts() {
		slot.Encode(g.Sector(area, i))
	}
	return area
}

// SettingsAt is where the settings are in the lockspace's area: its last sector.
func (g Geometry) SettingsAt() int64 { return g.Align - g.Sectors(1) }

// Settings mark a lockspace as made by leasefs.
type Settings struct {
	UUID      [16]byte
	Hosts     uint32 // the highest host ID, and num_hosts of new resources
	IOTimeout uint16 // the default T, in seconds
}

// DecodeSettings returns the settings, if the sector has usable ones.
func DecodeSettings(sector []byte, g Geometry) (Settings, bool) {
	body := settingsExtension.body(sector)
	s := Settings{UUID: [16]byte(body), Hosts: le.Uint32(body[16:]), IOTimeout: le.Uint16(body[20:])}
	if !settingsExtension.present(sector) || s.Hosts < 1 || s.Hosts > uint32(g.MaxHosts()) || s.IOTimeout < 1 || s.IOTimeout > 255 {
		return Settings{}, false
	}
	return s, true
}

// SettingsDamaged reports whether a sector with no usable settings once had some,
// as opposed to being what another product left there.
func SettingsDamaged(sector []byte) bool {
	return Magic(sector[extensionAt:]) == uint32(settingsExtension) || settingsExtension.garbled(sector) && Blank(sector[:extensionAt])
}

// Encode writes the settings.
func (s Settings) Encode(sector []byte) {
	body := settingsExtension.body(sector)
	copy(body, s.UUID[:])
	le.PutUint32(body[16:], s.Hosts)
	le.PutUint16(body[20:], s.IOTimeout)
	settingsExtension.seal(sector)
}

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
