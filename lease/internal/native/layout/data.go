package layout

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/leasefs/leasefs/lease/internal/errs"
)

// Limits in bytes.
const (
	MaxPath = 1024 // of a disk
	MaxName = 255  // of one part of a resource's path

	maxEntry = 1 + 1 + 8 + len(Directory{}) + 1 + MaxName
)

// Settings are the data of the settings area.
type Settings struct {
	Disks []Disk
	Freed []Freed // by slot
}

// Freed is zero for a slot that its owners have always left.
type Freed struct {
	Gone  uint64 // the generation that it was last taken from
	Floor uint64 // the lowest that may join
}

func (f *Freed) fields(c *codec) {
	c.ballot(&f.Gone)
	c.ballot(&f.Floor)
}

// Disk is one of the places in a lockspace's majority.
type Disk struct {
	ID uint64 // 0 while it is being replaced
	// Path is where the host that added it had it. Others look there too.
	Path string
}

func (d *Disk) fields(c *codec) {
	number(c, 8, &d.ID)
	c.text(MaxPath, &d.Path)
}

func maxSettings(slots int) int { return 1 + MaxDisks*(8+2+MaxPath) + 2 + 16*slots }

func (s *Settings) fields(c *codec) {
	list(c, MaxDisks, &s.Disks, (*Disk).fields)
	list(c, MaxHosts+SpareSlots, &s.Freed, (*Freed).fields)
}

func (s Settings) Encode() []byte { return encodeData(s.fields) }

// DecodeSettings checks them against a label.
func DecodeSettings(data []byte, l Label) (s Settings, err error) {
	c := &codec{bytes: data}
	s.fields(c)
	seen := map[uint64]bool{}
	for _, d := range s.Disks {
		c.need(d.ID == 0 || !seen[d.ID])
		seen[d.ID] = true
	}
	if c.bad || len(s.Disks) != len(l.Disks) || len(s.Freed) != l.Slots() {
		return Settings{}, fmt.Errorf("%w: the settings do not fit the label", errs.ErrDamaged)
	}
	return s, nil
}

func encodeData(fields func(*codec)) []byte {
	c := &codec{bytes: make([]byte, 0, MinSector), writing: true}
	if fields(c); c.bad {
		panic("layout: a record's data is beyond its limits")
	}
	return c.bytes
}

// Directory stands for a directory's path. Nothing is ever renamed, and only an empty
// directory is removed, so a name is found without a look at those above it.
type Directory [16]byte

// DirectoryOf takes a path with no slash at either end; the root's is empty.
func DirectoryOf(path string) Directory {
	digest := sha256.Sum256([]byte(path))
	return Directory(digest[:])
}

// BucketOf returns the bucket that has a path's entry.
func (g Geometry) BucketOf(path string) Area {
	digest := DirectoryOf(path)
	return g.Bucket(int(binary.LittleEndian.Uint64(digest[:]) % uint64(g.Buckets())))
}

// Entry gives one of a bucket's areas a name.
type Entry struct {
	Index  int // of the area
	Dir    bool
	Life   uint64
	Parent Directory
	Name   string
}

func (e *Entry) fields(c *codec) {
	number(c, 1, &e.Index)
	c.flag(&e.Dir)
	c.ballot(&e.Life)
	c.raw(e.Parent[:])
	c.text(MaxName, &e.Name)
	c.need(e.Name != "" && e.Name != "." && e.Name != ".." && !strings.ContainsAny(e.Name, "/\x00"))
}

// EncodeBucket returns the data of a bucket.
func EncodeBucket(entries []Entry) []byte {
	return encodeData(func(c *codec) { list(c, MaxWidth, &entries, (*Entry).fields) })
}

// DecodeBucket takes no data for no entries.
func (g Geometry) DecodeBucket(data []byte) (entries []Entry, err error) {
	c, used := &codec{bytes: data}, uint64(0)
	if len(data) > 0 {
		list(c, MaxWidth, &entries, (*Entry).fields)
	}
	for _, e := range entries {
		c.need(e.Index < g.Width() && used>>e.Index&1 == 0)
		used |= 1 << e.Index
	}
	if c.bad {
		return nil, fmt.Errorf("%w: a list of names has a field out of range", errs.ErrDamaged)
	}
	return entries, nil
}
