package discover

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

const (
	parallelScans = 16
	// slowScan is the longest that a caller waits for a scan, Discover apart. A
	// volume that takes longer rests for slowRest times as long between scans.
	slowScan = 5 * time.Second
	slowRest = 10
	// A first scan tells how far it is when it passes progressFrom or has taken
	// progressEvery, and then at that interval.
	progressFrom  = 4 << 30
	progressEvery = 2 * time.Second
)

// volume is a file of a Storage, and what it held when last scanned.
type volume struct {
	file  *files.File
	scans files.Repeater

	// Guarded by Storage.mu.
	whole   bool // all that it holds counts, and not just a given lockspace's resources
	areas   []rindex.Area
	native  *store.Found // instead of areas
	trouble error
	scanned bool
	read    bool // some scan has gone through without trouble
	// slow says that it hangs or is large, so that nobody waits for its scans.
	slow      bool
	scanning  bool
	began     time.Time
	restUntil time.Time
	// settled says that leasefs made it, so that it has one lockspace, whose index
	// lists the resources. If it is formatted again, its hosts fail and stay out.
	settled bool
}

func (v *volume) due(all bool) bool {
	if v.slow && (v.scanning || time.Now().Before(v.restUntil)) {
		return false
	}
	return !v.scanned || all && !v.settled
}

// scanDue scans the new volumes or all, and waits for those that are not slow.
func (s *Storage) scanDue(all bool) {
	scans := map[*volume]<-chan struct{}{}
	s.mu.Lock()
	for _, v := range s.volumes {
		if v.due(all) {
			if done := v.scans.Start(func() { s.scan(v) }); !v.slow {
				scans[v] = done
			}
		}
	}
	first := s.spaces == nil
	s.mu.Unlock()

	for v, done := range scans {
		for waiting := true; waiting; {
			select {
			case <-done:
				waiting = false
			case <-time.After(time.Second):
				s.mu.Lock()
				if !first && v.scanning && time.Since(v.began) > slowScan {
					v.slow, waiting = true, false
				}
				s.mu.Unlock()
			}
		}
	}
}

func (s *Storage) scan(v *volume) {
	s.scanSlots <- struct{}{}
	defer func() { <-s.scanSlots }()
	s.mu.Lock()
	last, was, first := v.areas, v.native, !v.scanned
	v.scanning, v.began = true, time.Now()
	s.mu.Unlock()

	scanner := rindex.Scanner{Device: v.file, Timeout: s.timeout()}
	if first {
		scanner.Progress = s.progress(v.file)
	}
	var areas []rindex.Area
	disk, trouble := Examine(v.file, s.timeout())
	if trouble != nil {
		areas, disk = last, was
	} else if disk == nil {
		areas, trouble = scanner.Scan(s.ctx, last)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed = s.changed || !slices.Equal(areas, last) || usableID(disk) != usableID(was)
	v.areas, v.native, v.trouble, v.scanned, v.scanning = areas, disk, trouble, true, false
	v.read = v.read || trouble == nil
	took := time.Since(v.began)
	if v.slow = hangs(trouble) || took > slowScan; !hangs(trouble) {
		v.restUntil = time.Now().Add(slowRest * took)
	}
	v.settled = !s.options.ReadOnly && (len(areas) > 0 && areas[len(areas)-1].Whole || disk != nil && disk.Err == nil && !isOfSeveral(*disk))
}

func hangs(err error) bool {
	return errors.Is(err, blockio.ErrTimeout) || errors.Is(err, blockio.ErrPending)
}

// usableID is that of a native disk in service, or 0.
func usableID(f *store.Found) uint64 {
	if f == nil || f.Err != nil {
		return 0
	}
	return f.Label.ID
}

// Unread returns why some of the storage has never been read.
func (s *Storage) Unread() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.trouble
	for _, v := range s.volumes {
		if !v.read {
			err = cmp.Or(err, v.trouble, fmt.Errorf("%s is still being scanned", v.file.Path()))
		}
	}
	return err
}

func (s *Storage) progress(f *files.File) func(offset int64) {
	told, silent := time.Now(), true
	return func(offset int64) {
		if time.Since(told) < progressEvery && (!silent || offset < progressFrom) {
			return
		}
		told, silent = time.Now(), false
		size := f.Capacity()
		if size == math.MaxInt64 {
			// Only for show: the scan ends where reading does.
			if info, err := os.Stat(f.Path()); err == nil {
				size = info.Size()
			}
		}
		s.Report(fmt.Sprintf("scanning %s: %d of %d MiB", f.Path(), offset>>20, max(size, offset)>>20))
	}
}
