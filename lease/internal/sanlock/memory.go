package sanlock

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// maxRemembered bounds the names in a memory, which then starts afresh.
const maxRemembered = 1 << 14

// memory is how far this process has seen each resource get. It shows a restore
// that the slots do not: of a file with only resources, or of a copy made just now.
type memory struct {
	mu    sync.Mutex
	names map[string]sighting
}

type sighting struct {
	lver       uint64
	reported   uint64        // the last lver that it was found to have gone back from
	held       bool          // by another host
	barredTill time.Duration // that holder may run until then, although the disk has lost its hold
}

func (m *memory) recall(name string) sighting {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.names[name]
}

func (m *memory) change(name string, change func(*sighting)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s, known := m.names[name]
	if m.names == nil || !known && len(m.names) == maxRemembered {
		m.names = map[string]sighting{}
	}
	change(&s)
	m.names[name] = s
}

// observer returns what notes the reads of a resource.
func (ls *Lockspace) observer(name string) func(uint64, []ondisk.Owner) {
	return func(lver uint64, holders []ondisk.Owner) {
		ls.space.SawLver(lver)
		held := slices.ContainsFunc(holders, func(o ondisk.Owner) bool { return !ls.space.IsOurs(o) })
		ls.memory.change(name, func(s *sighting) {
			if lver >= s.lver {
				s.lver, s.held = lver, held
			}
		})
	}
}

// checkProgress takes the lver that a resource shows, and the sighting from before
// that read.
func (h *Host) checkProgress(name string, reached uint64, before sighting) error {
	ls, now := h.ls, h.ls.env.Now()
	if reached < before.lver {
		expiry := ls.space.LongestExpiry()
		ls.memory.change(name, func(s *sighting) {
			if s.held {
				s.held, s.barredTill = false, now+expiry
			}
			if s.reported < before.lver {
				s.reported = before.lver
				h.warn(fmt.Errorf("%w, or resource %q was formatted: its lver is %d, and was %d", errs.ErrWentBack, name, reached, before.lver))
			}
		})
	}
	if now < ls.memory.recall(name).barredTill {
		return fmt.Errorf("%w; the resource is not granted until its last holder must have stopped", errs.ErrWentBack)
	}
	return nil
}
