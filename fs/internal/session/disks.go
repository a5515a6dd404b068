package session

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease"
)

// Disks are the lockspace's, if it tells of any. No two have the same Path, though
// some may never have been found.
func (s *Space) Disks() []lease.Disk {
	disks := s.Lockspace.Disks()
	for i, d := range disks {
		if d.Path == "" || slices.ContainsFunc(disks[:i], func(o lease.Disk) bool { return o.Path == d.Path }) {
			disks[i].Path = fmt.Sprintf("%s(disk %d)", d.Path, i+1)
		}
	}
	return disks
}

// disksOrStorage judges the storage of a lockspace that tells of no disks by its renewals.
func (s *Space) disksOrStorage(now Standing) []lease.Disk {
	if disks := s.Disks(); len(disks) > 0 || now.session == nil {
		return disks
	}
	return []lease.Disk{{Path: Where(s.Config), Problem: cmp.Or(now.Health.Trouble, now.Health.Err)}}
}

// Working counts those that have no problem.
func Working(disks []lease.Disk) (n int) {
	for _, d := range disks {
		if d.Problem == nil {
			n++
		}
	}
	return n
}

// watchDisks logs each that fails or works again, whether or not the space is joined.
func (s *Space) watchDisks() {
	// A mount goes on without a disk that is slow to open, long before that has timed out.
	slowUntil := time.Now().Add(s.Lockspace.Info().IOTimeout)
	for failed := map[string]bool{}; ; {
		disks, now := s.Disks(), map[string]bool{}
		for _, d := range disks {
			if errors.Is(d.Problem, blockio.ErrTimeout) && time.Now().Before(slowUntil) {
				now[d.Path] = failed[d.Path]
			} else if now[d.Path] = d.Problem != nil; now[d.Path] && !failed[d.Path] {
				s.Log.Warn("a disk has failed", "disk", d.Path, "working", Working(disks), "disks", len(disks), "error", d.Problem)
			} else if !now[d.Path] && failed[d.Path] {
				s.Log.Info("a disk works again", "disk", d.Path, "working", Working(disks), "disks", len(disks))
			}
		}
		if failed = now; len(disks) == 0 || !s.sleep(s.observeTick()) {
			return
		}
	}
}
