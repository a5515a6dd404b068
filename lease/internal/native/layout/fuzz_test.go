package layout

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
)

var (
	here     = Address{Disk: 7, Offset: 3 * MinSector}
	timeouts = delta.Timeouts{IO: time.Second, Fence: 2 * time.Second}
	longName = strings.Repeat("n", MaxShortName)
)

// sealed returns a sector with those fields and a good checksum, which a fuzzer would never find.
func sealed(k kind, at Address, fields []byte) []byte {
	sector := Encode(Empty{}, at, MinSector)
	sector[5] = byte(k)
	copy(sector[headerSize:checksumAt], fields)
	binary.LittleEndian.PutUint32(sector[checksumAt:], checksum(sector, at.Offset))
	return sector
}

func wantDamage(t *testing.T, what string, err error) {
	if t.Helper(); !errors.Is(err, errs.ErrDamaged) {
		t.Fatalf("%s: got %v, want damage", what, err)
	}
}

// fuzzSector checks that whatever decodes is within its limits, can be written again, and
// is refused anywhere else or with any bit flipped.
func fuzzSector[T Label | Heartbeat | Knock | Door | Block, P interface {
	*T
	Sectored
}](f *testing.F, blank T, withinLimits func(T) bool, examples ...T) {
	for _, r := range examples {
		sector, got := Encode(P(&r), here, MinSector), blank
		if err := Decode(P(&got), here, sector); err != nil || !reflect.DeepEqual(got, r) {
			f.Fatalf("wrote %+v\nread  %+v, %v", r, got, err)
		}
		f.Add(bytes.TrimRight(sector[headerSize:checksumAt], "\x00"), uint16(0))
	}
	f.Fuzz(func(t *testing.T, fields []byte, bit uint16) {
		r, again := blank, blank
		sector := sealed(P(&r).kind(), here, fields)
		if err := Decode(P(&r), here, sector); err != nil {
			wantDamage(t, "bad fields", err)
			return
		} else if !withinLimits(r) {
			t.Fatalf("beyond its limits: %+v", r)
		}
		if err := Decode(P(&again), here, Encode(P(&r), here, MaxSector)); err != nil || !reflect.DeepEqual(r, again) {
			t.Fatalf("wrote %+v\nread  %+v, %v", r, again, err)
		}
		wantDamage(t, "on another disk", Decode(P(&again), Address{here.Disk + 1, here.Offset}, sector))
		wantDamage(t, "at another offset", Decode(P(&again), Address{here.Disk, here.Offset + MinSector}, sector))
		sector[bit/8%MinSector] ^= 1 << (bit % 8)
		wantDamage(t, fmt.Sprint("with a flip of bit ", bit), Decode(P(&again), here, sector))
	})
}

func exampleLabel(g Geometry, disks ...uint64) Label {
	return Label{
		Lockspace: Lockspace{UUID: [16]byte{1}, Name: longName, Geometry: g, Timeouts: timeouts, Floor: 2},
		ID:        here.Disk, Stage: InService, Disks: disks, Settings: RecordVersion{3, 4}, Conversion: Conversion{[16]byte{5}, 6},
	}
}

func FuzzLabel(f *testing.F) {
	fuzzSector(f, Label{ID: here.Disk}, func(l Label) bool {
		g, last := l.Geometry, l.Areas()-1
		return (g.SectorSize == MinSector || g.SectorSize == MaxSector) && g.Hosts > 0 && g.Hosts <= MaxHosts && g.Resources > 0 && g.Resources <= MaxResources &&
			slices.Contains([]int{1, 3, 5}, len(l.Disks)) && slices.Contains(l.Disks, l.ID) && l.Floor <= MaxBallot && l.Timeouts.IO > 0 && l.Timeouts.Fence > 0 &&
			g.DoorAt(g.Slots()) <= g.BlockAt(0, 0) && g.BlockAt(last, g.Slots()) == g.DataAt(0, 0, 0) && g.DataAt(last, g.Slots()-1, 1)+int64(g.DataSize(last)) == g.Size()
	}, exampleLabel(Geometry{MinSector, 1, 1}, here.Disk), exampleLabel(Geometry{MaxSector, MaxHosts, MaxResources}, 1, 2, here.Disk, 0, 5))
}

func FuzzHeartbeat(f *testing.F) {
	fuzzSector(f, Heartbeat{}, func(h Heartbeat) bool {
		return h.Generation > 0 && h.Generation <= MaxBallot && h.State >= Joined && h.State <= Left && len(h.Name) <= MaxShortName &&
			h.Timeouts.IO > 0 && h.Timeouts.Dead() > h.Timeouts.Fail() && h.Recovery >= 0 && len(h.Dead) <= MaxDead && len(h.Requests) <= MaxRequests &&
			!slices.ContainsFunc(h.Dead, func(o Owner) bool { return o.Slot < 0 || o.Generation > MaxBallot })
	}, Heartbeat{Stamp: Stamp{Generation: 1}, State: Left, Timeouts: timeouts}, Heartbeat{
		Stamp: Stamp{1, 2}, State: Joined, Host: delta.Owner{Host: 3, Generation: 4}, Name: longName, Timeouts: timeouts, Nonce: 5, Origin: Origin{6, 7, 8, 9, 10},
		Clock: time.Hour, Settings: RecordVersion{11, 12}, Recovery: time.Minute,
		Dead: slices.Repeat([]Owner{{13, MaxBallot}}, MaxDead), Requests: slices.Repeat([]Request{{14, 15, 16, true}}, MaxRequests),
	})
}

func FuzzKnock(f *testing.F) {
	fuzzSector(f, Knock{}, func(k Knock) bool { return k.Generation <= MaxBallot && k.HostID >= 0 && len(k.Name) <= MaxShortName }, Knock{}, Knock{MaxBallot, 2, 3, longName})
}

func FuzzDoor(f *testing.F) {
	fuzzSector(f, Door{}, func(d Door) bool { return d.Generation <= MaxBallot }, Door{}, Door{MaxBallot, true, 2})
}

func FuzzNativeBlock(f *testing.F) {
	fuzzSector(f, Block{}, func(b Block) bool {
		r := b.Record
		return b.Mode <= Exclusive && max(b.Generation, b.Ballot, b.Granted, b.Mark, r.Version.Ballot, r.Author, r.Life) <= MaxBallot &&
			(r.Buffer|b.Coming.Buffer)&^1 == 0 && min(r.Size, b.Coming.Size) >= 0 && len(b.Command) <= MaxCommand && len(b.Note) <= MaxNote &&
			b.Seats <= b.Limit && b.Limit <= MaxLimit && len(b.Past) <= maxPast && !slices.ContainsFunc(b.Past, func(p Past) bool { return p.Outcome > Unpinned })
	}, Block{}, Block{
		Stamp: Stamp{1, 2}, Host: delta.Owner{Host: 3, Generation: 4}, Mode: Exclusive, Ballot: MaxBallot, Granted: 5, Mark: 6, Coming: Data{1, 7, 8},
		Record: Record{RecordVersion{9, 10}, 11, 12, true, Standing{19, 20, Run{21, 22, true}, 23}, Data{1, 13, 14}}, Turn: 15, Ticket: 16, Passed: 17, WantsShared: true,
		Since: time.Hour, PID: 18, Command: strings.Repeat("c", MaxCommand), Note: strings.Repeat("n", MaxNote),
		Brief: true, Seats: 24, Limit: MaxLimit, Life: 25, Name: "host", Began: 26, Remade: 31,
		Past: []Past{{27, true, 28, 29, Unpinned, "another", "command"}, {Ballot: 30, Name: "host"}},
	})
}

// Any storage can be named as a disk, so its first sector can be anything.
func FuzzFirstSector(f *testing.F) {
	l := exampleLabel(Geometry{MinSector, 1, 1}, here.Disk)
	f.Add(l.Encode(), true)
	f.Add([]byte{}, false)
	f.Fuzz(func(t *testing.T, start []byte, seal bool) {
		sector := make([]byte, MinSector)
		if copy(sector, start); seal {
			binary.LittleEndian.PutUint32(sector[checksumAt:], checksum(sector, 0))
		}
		l, err := DecodeLabel(sector)
		if err != nil {
			if errors.Is(err, errs.ErrNotLockspace) == IsNative(sector) {
				t.Fatalf("native: %v, but %v", IsNative(sector), err)
			}
		} else if again, err := DecodeLabel(l.Encode()); err != nil || !reflect.DeepEqual(l, again) {
			t.Fatalf("wrote %+v\nread  %+v, %v", l, again, err)
		}
	})
}

func FuzzNativeSettings(f *testing.F) {
	l := exampleLabel(Geometry{MinSector, 1, 1}, 1, here.Disk, 3)
	f.Add(Settings{[]Disk{{1, "/dev/a"}, {0, ""}, {3, strings.Repeat("p", MaxPath)}}, slices.Repeat([]Freed{{1, MaxBallot}}, l.Slots())}.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := DecodeSettings(data, l)
		if err != nil {
			wantDamage(t, "bad settings", err)
			return
		}
		for i, d := range s.Disks {
			if len(d.Path) > MaxPath || d.ID != 0 && slices.ContainsFunc(s.Disks[:i], func(o Disk) bool { return o.ID == d.ID }) {
				t.Fatalf("disk %d of %+v is too long, or would vote twice", i, s.Disks)
			}
		}
		if again := s.Encode(); len(s.Disks) != len(l.Disks) || len(s.Freed) != l.Slots() || len(again) > l.DataSize(SettingsArea) || !bytes.HasPrefix(data, again) {
			t.Fatalf("%+v does not fit the label, or is written as %x", s, again)
		}
	})
}

func FuzzBucket(f *testing.F) {
	f.Add([]byte{}, uint8(0))
	f.Add(EncodeBucket([]Entry{{0, true, 1, DirectoryOf(""), "d"}, {MaxWidth - 1, false, MaxBallot, DirectoryOf("d"), strings.Repeat("n", MaxName)}}), uint8(MaxWidth))
	f.Fuzz(func(t *testing.T, data []byte, resources uint8) {
		g := Geometry{MinSector, 1, 1 + int(resources)}
		entries, err := g.DecodeBucket(data)
		if err != nil {
			wantDamage(t, "bad entries", err)
			return
		}
		for i, e := range entries {
			if !g.IsNamed(g.Named(g.Bucket(g.Buckets()-1), e.Index)) || slices.ContainsFunc(entries[:i], func(o Entry) bool { return o.Index == e.Index }) {
				t.Fatalf("entry %d of %+v has no area of its own", i, entries)
			} else if slices.Contains([]string{"", ".", ".."}, e.Name) || len(e.Name) > MaxName || strings.ContainsAny(e.Name, "/\x00") {
				t.Fatalf("%q is no file's name", e.Name)
			}
		}
		written := EncodeBucket(entries)
		if again, err := g.DecodeBucket(written); err != nil || !slices.Equal(entries, again) || len(written) > g.DataSize(g.Bucket(0)) {
			t.Fatalf("wrote %+v in %d bytes\nread  %+v, %v", entries, len(written), again, err)
		}
	})
}

func FuzzContents(f *testing.F) {
	f.Add(Contents{[]Pin{{1, longName, 2, MaxBallot, 3, strings.Repeat("n", MaxNote)}, {}}, []byte("value")}.Encode(), uint8(2))
	f.Fuzz(func(t *testing.T, data []byte, pins uint8) {
		v, err := DecodeContents(data, int(pins))
		if err != nil {
			wantDamage(t, "bad pins", err)
		} else if len(v.Pins) != int(pins) || slices.ContainsFunc(v.Pins, func(p Pin) bool { return len(p.Name) > MaxShortName || len(p.Note) > MaxNote }) {
			t.Fatalf("beyond the limits of %d pins: %+v", pins, v.Pins)
		} else if again := v.Encode(); !bytes.Equal(again, data) {
			t.Fatalf("read  %x\nwrote %x", data, again)
		}
	})
}
