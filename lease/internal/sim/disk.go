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
}

// NewDisk returns a disk that holds the image, which may be nil.
func (w *World) NewDisk(sectorSize int, capacity int64, image Image) *Disk {
	return &Disk{world: w, sectorSize: sectorSize, capacity: capacity, base: image, sectors: Image{}, damage: map[int64]int{}}
}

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
	saved := Image{}
	for off, sector := range d.sectors {
		saved[off] = bytes.Clone(sector)
	}
	return func() { d.sectors = saved }
}

func (d *Disk) stored(off int64) []byte {
	if sector, ok := d.sectors[off]; ok {
		return sector
	}
	return d.base[off]
}

// Sector returns the stored sector at off, which a test may read or change.
func (d *Disk) Sector(off int64) []byte {
	if d.sectors[off] == nil {
		d.sectors[off] = make([]byte, d.sectorSize)
		copy(d.sectors[off], d.base[off])
	}
	return d.sectors[off]
}

// Damage flips a bit of the sector at off, until it is written or mended.
func (d *Disk) Damage(off int64, bit int) { d.damage[off] = bit }

// Mend undoes the damage to the sector at off.
func (d *Disk) Mend(off int64) { delete(d.damage, off) }

func (d *Disk) read(p []byte, off int64) {
	clear(p[copy(p, d.stored(off)):])
	if bit, ok := d.damage[off]; ok {
		p[bit/8] ^= 1 << (bit % 8)
	}
}

func (d *Disk) write(from *Device, p []byte, off int64) {
	var old []byte
	if d.Landed != nil {
		old = d.Sector(off)
	}
	d.sectors[off] = p
	d.Mend(off)
	if d.world.digest = mix(d.world.digest, sumOf(p)+uint64(off)); d.Landed != nil {
		d.Landed(from, off, old, p)
	}
}
