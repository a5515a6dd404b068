package repair

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// hostName is what other hosts see of a repair.
const hostName = "leasefs-check"

// awaitGone refuses unless each of the owners turns out free or dead. why
// completes "host 3 is alive, and".
func (s *space) awaitGone(why string, owners ...ondisk.Owner) error {
	stays, err := s.hosts.AwaitGone(s.ctx, owners, readTimeout, func(h slots.Host) {
		s.tell("watching whether host %d is alive; silence for %v would show that it is not", h.ID, h.Timeouts.Dead())
	})
	switch {
	case stays == nil:
		return err
	case stays.Damaged():
		return refusal(fmt.Sprintf("host %d may be alive, and %s; first mend its slot", stays.ID, why))
	}
	return alive(*stays, why)
}

func alive(h slots.Host, why string) error {
	return refusal(fmt.Sprintf("host %d (%s) is alive, and %s; stop leasefs there (umount --force, or kill the daemon if that hangs) and repair again", h.ID, h.Slot.Name, why))
}

// alone waits until every other host is gone. Its writer refuses once one has come,
// and is done with each write before one that is joining could act.
func (s *space) alone(why string) (writer, error) {
	why += ", so every host must be gone"
	before, err := s.hosts.Hosts(s.geometry.MaxHosts(), readTimeout)
	if err != nil {
		return writer{}, err
	}
	var owners []ondisk.Owner
	for _, h := range before {
		if s.joinedAs(h) {
			continue
		}
		if h.Damaged() || h.Slot.Held() || s.generations[h.ID] > h.Slot.Owner.Generation {
			owners = append(owners, ondisk.Owner{Host: h.ID, Generation: max(h.Slot.Owner.Generation, s.generations[h.ID])})
		}
	}
	if err := s.awaitGone(why, owners...); err != nil {
		return writer{}, err
	}
	if err := s.checkEnded(owners); err != nil {
		return writer{}, err
	}
	return writer{space: s, window: func() (time.Duration, error) {
		hosts, err := s.hosts.Hosts(len(before), readTimeout)
		window := readTimeout
		for i, h := range hosts {
			if !s.joinedAs(h) && (!h.Liveness.Gone() || h.Slot.Owner != before[i].Slot.Owner) {
				return 0, alive(h, why)
			}
			window = min(window, h.Timeouts.IO)
		}
		return window, err
	}}, nil
}

func (s *space) joinedAs(h slots.Host) bool {
	return slices.ContainsFunc(s.members, func(m *slots.Member) bool {
		return m.Owner().Host == h.ID && m.Owner() == h.Slot.Owner && m.Check() == nil
	})
}

// join takes a host ID by the protocol, so that nobody else can have it meanwhile.
func (s *space) join(id uint64, why string) (*slots.Member, error) {
	if i := slices.IndexFunc(s.members, func(m *slots.Member) bool { return m.Owner().Host == id }); i >= 0 {
		return s.members[i], nil
	}
	host, err := s.hosts.Host(id, readTimeout)
	if err != nil {
		return nil, err
	}
	if err := s.awaitGone(why, ondisk.Owner{Host: id, Generation: max(host.Slot.Owner.Generation, s.generations[id])}); err != nil {
		return nil, err
	}
	at := s.slotOf(id)
	old, err := s.read(at, s.geometry.Sectors(1))
	if err != nil {
		return nil, err
	}
	if err := s.Save(at.Path, at.offset, old); err != nil {
		return nil, err
	}
	m, err := slots.Join(s.ctx, s.hosts, slots.Config{
		ID: id, Limit: int(id), Name: hostName, Timeouts: delta.Timeouts{IO: s.usual.IO, Fence: min(s.usual.Fence, delta.DefaultFence)},
		Progress: func(message string) { s.tell("%s", message) },
		Shares:   files.Shares(s.devices()...), Drain: s.drain,
	})
	if errors.Is(err, errs.ErrNoHostID) && host.Slot.Held() {
		return nil, refusal(fmt.Sprintf("%v; then repair again", err))
	} else if errors.Is(err, errs.ErrNoHostID) {
		return nil, refusal(fmt.Sprintf("another host has just taken host ID %d; repair again", id))
	} else if err != nil {
		return nil, err
	}
	s.members = append(s.members, m)
	return m, nil
}

func (s *space) devices() []blockio.Device {
	devices := []blockio.Device{s.at.Device}
	for _, at := range s.unlisted {
		devices = append(devices, at.Volume.Device)
	}
	return devices
}

func (s *space) drain() error { return files.Drain(readTimeout, s.devices()...) }

// checkEnded refuses while a dead host may still deliver a write, and undo the repair.
func (s *space) checkEnded(owners []ondisk.Owner) error {
	here := slots.OriginOf(s.env, files.Shares(s.devices()...))
	for _, owner := range owners {
		host, err := s.hosts.Host(owner.Host, readTimeout)
		if err != nil {
			return err
		}
		if err := host.CheckEnded(s.env, here); err != nil && host.Liveness != delta.Free {
			return refusal(fmt.Sprintf("%v; then repair again", err))
		}
	}
	return s.drain()
}

// joinAny prefers the ID of an earlier repair, so that repairs use up only one.
func (s *space) joinAny(why string) (*slots.Member, error) {
	for _, m := range s.members {
		if m.Owner().Host <= uint64(s.settings.Hosts) {
			return m, nil
		}
	}
	hosts, err := s.hosts.Hosts(int(s.settings.Hosts), readTimeout)
	if err != nil {
		return nil, err
	}
	hosts = slices.DeleteFunc(hosts, func(h slots.Host) bool { return h.Damaged() })
	if len(hosts) == 0 {
		return nil, refusal("no host ID can be joined; first mend the slots")
	}
	return s.join(slices.MinFunc(hosts, func(a, b slots.Host) int { return rank(a) - rank(b) }).ID, why)
}

func rank(h slots.Host) int {
	switch {
	case h.Liveness == delta.Live:
		return 4
	case h.Liveness != delta.Free:
		return 3
	case h.Slot.Name == hostName:
		return 0
	case h.Slot.Owner.Generation == 0:
		return 1
	}
	return 2
}

// leave gives back the host IDs. One whose write may still land is left to expire.
func (s *space) leave() (err error) {
	for _, m := range s.members {
		if failed := m.Leave(); failed != nil {
			err = errors.Join(err, fmt.Errorf("host ID %d is left to expire: %w", m.Owner().Host, failed))
		}
	}
	s.members = nil
	return err
}
