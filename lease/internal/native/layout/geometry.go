package layout

// Limits of a lockspace.
const (
	MaxDisks     = 5
	MaxHosts     = 2000
	MaxResources = 1_000_000
	// SpareSlots are for hosts that crash and come back, and for forget and replace.
	SpareSlots = 8
	// MaxWidth is the most names in a bucket.
	MaxWidth = 64
)

// Area numbers a lease with a durable record: these two, the buckets, and then each
// bucket's areas for resources and directories.
type Area int

const (
	SettingsArea Area = iota
	RootArea
	firstBucket
)

// Geometry says where everything is. Each disk of a lockspace has the same.
//
//	label | heartbeats | knocks | doors | the areas' blocks | the areas' data
type Geometry struct {
	SectorSize int
	Hosts      int
	// Resources is how many surely fit. Directories count as well.
	Resources int
}

func (g *Geometry) fields(c *codec) {
	number(c, 2, &g.SectorSize)
	number(c, 2, &g.Hosts)
	number(c, 4, &g.Resources)
	c.need(g.SectorSize == MinSector || g.SectorSize == MaxSector)
	c.need(g.Hosts >= 1 && g.Hosts <= MaxHosts && g.Resources >= 1 && g.Resources <= MaxResources)
}

func (g Geometry) Slots() int { return g.Hosts + SpareSlots }

// Width is how many names a bucket takes.
func (g Geometry) Width() int { return min(g.Resources, MaxWidth) }

// Buckets are half full on average, so that one in five million fills early.
func (g Geometry) Buckets() int {
	if g.Resources <= MaxWidth {
		return 1
	}
	return (2*g.Resources + MaxWidth - 1) / MaxWidth
}

func (g Geometry) Bucket(i int) Area { return firstBucket + Area(i) }

// Named returns the area of a bucket's entry.
func (g Geometry) Named(bucket Area, index int) Area {
	return g.Bucket(g.Buckets()) + (bucket-firstBucket)*Area(g.Width()) + Area(index)
}

// Areas is one past the last.
func (g Geometry) Areas() Area { return g.Named(g.Bucket(g.Buckets()), 0) }

// IsNamed reports whether an area is for a resource or a directory.
func (g Geometry) IsNamed(a Area) bool { return a >= g.Bucket(g.Buckets()) && a < g.Areas() }

// Sectors returns their size in bytes.
func (g Geometry) Sectors(n int) int64 { return int64(n) * int64(g.SectorSize) }

// Whole rounds a size up to sectors.
func (g Geometry) Whole(size int) int { return (size + g.SectorSize - 1) / g.SectorSize * g.SectorSize }

func (g Geometry) HeartbeatAt(slot int) int64 { return g.Sectors(1 + slot) }
func (g Geometry) KnockAt(slot int) int64     { return g.HeartbeatAt(g.Slots() + slot) }
func (g Geometry) DoorAt(slot int) int64      { return g.KnockAt(g.Slots() + slot) }

// BlockAt starts the blocks at a whole page, where a file system's own begin.
func (g Geometry) BlockAt(a Area, slot int) int64 {
	return (g.DoorAt(g.Slots())+MaxSector-1)/MaxSector*MaxSector + g.Sectors(int(a)*g.Slots()+slot)
}

// DataSize is the most data that an area's record can have.
func (g Geometry) DataSize(a Area) int {
	switch {
	case a == SettingsArea:
		return g.Whole(maxSettings(g.Slots()))
	case a == RootArea:
		return 0
	case a < g.Bucket(g.Buckets()):
		return g.Whole(1 + g.Width()*maxEntry)
	}
	return g.Whole(g.SectorSize + PinRoom)
}

// DataAt returns where one of a slot's two buffers is.
func (g Geometry) DataAt(a Area, slot, buffer int) int64 {
	named := g.Bucket(g.Buckets())
	before := int64(min(a, 1))*int64(g.DataSize(SettingsArea)) +
		int64(max(0, min(a, named)-firstBucket))*int64(g.DataSize(firstBucket)) +
		int64(max(0, a-named))*int64(g.DataSize(named))
	return g.BlockAt(g.Areas(), 0) + before*2*int64(g.Slots()) + int64(2*slot+buffer)*int64(g.DataSize(a))
}

// Size is what each disk needs.
func (g Geometry) Size() int64 { return g.DataAt(g.Areas(), 0, 0) }
