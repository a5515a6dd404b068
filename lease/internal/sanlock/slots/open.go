package slots

import (
	"cmp"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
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
	Timeout  time.Duration // of a read
}

// ReadSettings returns zero settings unless leasefs made the lockspace. damaged says
// that it did, but that they are lost. A short area gives blockio.ErrPastEnd.
func (a Area) ReadSettings() (s ondisk.Settings, damaged bool, err error) {
	sector := a.Geometry.NewSector()
	if err := a.Device.Read(sector, a.Offset+a.Geometry.SettingsAt(), a.Timeout); err != nil {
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
func (a Area) Open(e env.Env, first ondisk.Leader, fence time.Duration) (l Lockspace, err error) {
	if l.Settings, l.SettingsDamaged, err = a.ReadSettings(); err != nil {
		return l, err
	}
	stored := time.Duration(cmp.Or(l.Settings.IOTimeout, first.IOTimeout)) * time.Second
	l.Usual = delta.Timeouts{IO: min(cmp.Or(stored, DefaultIOTimeout), MaxIOTimeout), Fence: cmp.Or(fence, delta.DefaultFence)}
	l.Space = NewSpace(e, a.Device, a.Geometry, a.Name, l.Usual).At(a.Offset).WithWitnesses(int(l.Settings.Hosts))
	return l, nil
}
