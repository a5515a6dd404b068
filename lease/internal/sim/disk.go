package sim

import (
	"bytes"
	"maps"
)

// Image is a disk's sectors by offset. One that is absent is zeros.
type Image map[int64][]byte

// Disk is a block device that hosts share. Only single sectors are atomic.
type Disk struct {
	// Landed, if set, is told of each sector that a write has changed.
	Landed func(from *Device, off int64, old, new []byte)

	world      *World
	sectorSize int
	capacity   int64
	base       Image // shared with other disks, and never changed
	sectors    Image
	damage     map[int64]int // by offset, the bit that reads wrong
	front      [128][]byte   // the first sectors again, which are read too often for maps
}

// NewDisk returns a disk that holds the image, which may be nil.
func (w *World) NewDisk(sectorSize int, capacity int64, image Image) *Disk {
	d := &Disk{world: w, sectorSize: sectorSize, capacity: capacity, damage: map[int64]int{}}
	d.hold(image, Image{})
	return d
}

func (d *Disk) hold(base, sectors Image) {
	d.base, d.sectors = base, sectors
	for i := range d.front {
		d.front[i] = d.Stored(int64(i * d.sectorSize))
	}
}

// Wipe leaves only zeros.
func (d *Disk) Wipe() { d.hold(nil, Image{}) }

// Image returns what the disk holds. Nothing may use the disk afterwards.
func (d *Disk) Image() Image {
	image := Image{}
	maps.Copy(image, d.base)
	maps.Copy(image, d.sectors)
	maps.DeleteFunc(image, func(_ int64, sector []byte) bool { return bytes.Count(sector, []byte{0}) == len(sector) })
	return image
}

// Copy returns a function that puts back what the disk holds now.
func (d *Disk) Copy() (restore func()) {
	base, saved := d.base, Image{}
	for off, sector := range d.sectors {
		saved[off] = bytes.Clone(sector)
	}
	return func() { d.hold(base, saved) }
}

// Stored returns the sector at off, only to be read. It is nil if that was never written.
func (d *Disk) Stored(off int64) []byte {
	if sector, ok := d.sectors[off]; ok {
		return sector
	}
	return d.base[off]
}

func (d *Disk) store(off int64, sector []byte) {
	if d.sectors[off] = sector; int(off)/d.sectorSize < len(d.front) {
		d.front[int(off)/d.sectorSize] = sector
	}
}

// Sector returns the stored sector at off, which a test may read or change.
func (d *Disk) Sector(off int64) []byte {
	if d.sectors[off] == nil {
		d.store(off, make([]byte, d.sectorSize))
		copy(d.sectors[off], d.base[off])
	}
	return d.sectors[off]
}

// Damage flips a bit of the sector at off, until it is written or mended.
func (d *Disk) Damage(off int64, bit int) { d.damage[off] = bit }

// Mend undoes the damage to the sector at off.
func (d *Disk) Mend(off int64) { delete(d.damage, off) }

func (d *Disk) read(p []byte, off int64) {
	for i, at := int(off)/d.sectorSize, 0; at < len(p); i, at = i+1, at+d.sectorSize {
		if sector := p[at : at+d.sectorSize]; i < len(d.front) {
			clear(sector[copy(sector, d.front[i]):])
		} else {
			clear(sector[copy(sector, d.Stored(off+int64(at))):])
		}
	}
	for at, bit := range d.damage {
		if at >= off && at < off+int64(len(p)) {
			p[int(at-off)+bit/8] ^= 1 << (bit % 8)
		}
	}
}

func (d *Disk) write(from *Device, p []byte, off int64) {
	var old []byte
	if d.Landed != nil {
		old = d.Sector(off)
	}
	d.store(off, p)
	d.Mend(off)
	if d.world.digest = mix(d.world.digest, sumOf(p)+uint64(off)); d.Landed != nil {
		d.Landed(from, off, old, p)
	}
}
