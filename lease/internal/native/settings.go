package native

import (
	"context"

	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

// settings are the lockspace's, while their lease is held.
type settings struct {
	layout.Settings
	hold hold
	host *Host
}

func (h *Host) withSettings(ctx context.Context, waiting func(), change func(*settings) error) error {
	held, err := h.takeBrief(ctx, fixed("the settings", layout.SettingsArea), 0, grant.Options{Waiting: waiting})
	if err != nil {
		return err
	}
	defer held.release()
	s := &settings{hold: held, host: h}
	if s.Settings, err = h.Set.Follow(held.Record()); err != nil {
		return err
	}
	return change(s)
}

// commit also has this host go by them, and tell the others.
func (s *settings) commit() error {
	if err := s.hold.Commit(s.Encode()); err != nil {
		return err
	}
	s.host.Set.Adopt(s.Settings, s.hold.Record().Record.Version)
	return s.host.Renew()
}
