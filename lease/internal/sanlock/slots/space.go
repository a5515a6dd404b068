package slots

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// The T of a lockspace that names none, and the longest.
const (
	DefaultIOTimeout = 10 * time.Second
	MaxIOTimeout     = 255 * time.Second
)

// Area is where a lockspace is.
type Area struct {
	Device   blockio.Device
	Offset   int64
	Geometry ondisk.Geometry
	Name     string
}

// ReadSettings returns zero settings unless leasefs made the lockspace. damaged says
// that it did, but that they are lost. A short area gives blockio.ErrPastEnd.
func (a Area) ReadSettings(timeout time.Duration) (s ondisk.Settings, damaged bool, err error) {
	sector := a.Geometry.NewSector()
	if err := a.Device.Read(sector, a.Offset+a.Geometry.SettingsAt(), timeout); err != nil {
		return s, false, err
	}
	s, ours := ondisk.DecodeSettings(sector, a.Geometry)
	return s, !ours && ondisk.SettingsDamaged(sector), nil
}

// Lockspace is an Area, opened.
type Lockspace struct {
	Space           *Space
	Settings        ondisk.Settings
	SettingsDamaged bool
	Usual           delta.Timeouts // of a host that publishes none
}

// Open reads the settings. Without them, the usual T is the one in first, a
// sound slot or zero. fence is the W of sanlock hosts, or 0 for the default.
func (a Area) Open(e env.Env, first ondisk.Leader, fence, timeout time.Duration) (l Lockspace, err error) {
	if l.Settings, l.SettingsDamaged, err = a.ReadSettings(timeout); err != nil {
		return l, err
	}
	stored := time.Duration(cmp.Or(l.Settings.IOTimeout, first.IOTimeout)) * time.Second
	l.Usual = delta.Timeouts{IO: min(cmp.Or(stored, DefaultIOTimeout), MaxIOTimeout), Fence: cmp.Or(fence, delta.DefaultFence)}
	l.Space = NewSpace(e, a, l.Usual).WithWitnesses(int(l.Settings.Hosts))
	return l, nil
}

// Space is a lockspace area, and this host's memory of the slots in it.
type Space struct {
	env        env.Env
	area       Area
	witnessed  uint64 // host IDs up to this one have a witness
	witnessEnd int64
	missing    error // why there is no area to read

	mu       sync.Mutex
	table    table
	recovery recovery
}

// NewSpace returns a Space that has read nothing yet. assumed are the timeouts
// of a host that publishes none.
func NewSpace(e env.Env, a Area, assumed delta.Timeouts) *Space {
	return &Space{env: e, area: a, table: newTable(a.Name, assumed)}
}

// Fork returns a Space that knows what s does of the hosts, for a second membership.
func (s *Space) Fork() *Space {
	s.mu.Lock()
	defer s.mu.Unlock()
	fork := NewSpace(s.env, s.area, s.table.assumed)
	fork.witnessed, fork.witnessEnd = s.witnessed, s.witnessEnd
	for id, h := range s.table.slots {
		fork.table.slots[id] = new(*h)
	}
	return fork
}

// Missing returns a Space whose area cannot be had, so that nothing is known of any host.
func Missing(e env.Env, g ondisk.Geometry, why error) *Space {
	return &Space{env: e, area: Area{Geometry: g}, missing: why}
}

// ClaimTimeouts are the least that an unconfirmed claim publishes.
func (s *Space) ClaimTimeouts() delta.Timeouts { return s.table.assumed.Cautious() }

// stored returns the timeouts that every host reads from a slot.
func (s *Space) stored(slot ondisk.Slot) delta.Timeouts { return TimeoutsOf(slot, s.table.assumed) }

// Hosts reads the first count slots.
func (s *Space) Hosts(count int, timeout time.Duration) ([]Host, error) {
	hosts, _, err := s.readAll(count, timeout)
	return hosts, err
}

func (s *Space) readAll(count int, timeout time.Duration) ([]Host, delta.Interval, error) {
	hosts, read, err := s.read(1, count, timeout)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.recovery.survey(hosts, read)
	}
	return hosts, read, err
}

// IsOurs reports whether an owner is the life of this host that last wrote a slot.
func (s *Space) IsOurs(o ondisk.Owner) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return o == s.recovery.written.Owner
}

// Leaps counts the changes of other hosts' slots that may have taken longer than
// our clock says, as they do while a virtual machine is paused.
func (s *Space) Leaps() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.leaps
}

// Host reads one slot.
func (s *Space) Host(id uint64, timeout time.Duration) (Host, error) {
	host, _, err := s.readOne(id, timeout)
	return host, err
}

// Judge reads the slot of an owner found in a resource, and returns the
// liveness of that generation of the host.
func (s *Space) Judge(owner ondisk.Owner, timeout time.Duration) (delta.Liveness, Host, error) {
	host, read, err := s.readOne(owner.Host, timeout)
	if err != nil {
		return delta.Unknown, Host{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.verdict(owner.Generation, host, read), host, nil
}

// rereads is how often a bad slot is read before it counts: some storage tears
// a read that meets a write.
const rereads = 3

func (s *Space) readOne(id uint64, timeout time.Duration) (Host, delta.Interval, error) {
	if id < 1 || id > uint64(s.area.Geometry.MaxHosts()) {
		return Host{}, delta.Interval{}, fmt.Errorf("%w: host ID %d is outside 1 to %d", errs.ErrDamaged, id, s.area.Geometry.MaxHosts())
	}
	for try := 1; ; try++ {
		hosts, read, err := s.read(id, 1, timeout)
		if err != nil {
			return Host{}, read, err
		}
		if !hosts[0].Damaged() || try == rereads {
			host, err := s.consultWitness(hosts[0], timeout)
			return host, read, err
		}
	}
}

func (s *Space) read(first uint64, count int, timeout time.Duration) ([]Host, delta.Interval, error) {
	hosts := make([]Host, count)
	if s.missing != nil {
		for i := range hosts {
			hosts[i] = Host{ID: first + uint64(i), Problem: s.missing, Verdict: delta.Verdict{Liveness: delta.Unknown}}
		}
		return hosts, delta.Interval{}, nil
	}
	buf := make([]byte, s.area.Geometry.Sectors(count))
	read := delta.Interval{Began: s.env.Now()}
	if err := s.area.Device.Read(buf, s.offset(first), timeout); err != nil {
		return nil, read, err
	}
	read.Ended = s.env.Now()

	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range hosts {
		hosts[i] = s.table.observe(first+uint64(i), s.area.Geometry.Sector(buf, i), read)
		if s.recovery.notice(hosts[i], read) || s.table.setBack {
			s.table.setBack = false
			s.beginRecovery()
		}
	}
	return hosts, read, nil
}

// wrote shows the table our own write, so that this host knows itself as live.
func (s *Space) wrote(id uint64, sector []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.env.Now()
	s.recovery.written, s.recovery.writtenAt = s.table.observe(id, sector, delta.Interval{Began: now, Ended: now}).Slot, now
	s.table.slots[id].watch.Wrote()
	s.table.setBack = false
}

func (s *Space) offset(id uint64) int64 { return s.area.Offset + s.area.Geometry.Sectors(int(id)-1) }

// outlived reports whether any earlier user of a slot has stopped, given that
// the slot has been ours for this long.
func (s *Space) outlived(id uint64, ours time.Duration) delta.Liveness {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.slots[id].watch.Outlived(ours, s.table.assumed.Cautious())
}

// Known returns the slots that have been seen in use, as last read. Those read
// more than maxAge ago are Unknown.
func (s *Space) Known(maxAge time.Duration) (hosts []Host) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.env.Now()
	for _, id := range slices.Sorted(maps.Keys(s.table.slots)) {
		h := s.table.slots[id]
		if hosts = append(hosts, h.Host); now-h.watch.ReadAt > maxAge {
			hosts[len(hosts)-1].Liveness = delta.Unknown
		}
	}
	return hosts
}
