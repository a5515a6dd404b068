package diskset

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

const (
	noDisk = -1
	// rereads is how often something must be read before it counts against a disk:
	// other hosts write meanwhile, and some storage tears a read that meets a write.
	rereads = 3
)

// errReplaced is no Refusal, which would keep the host from joining with the other disks.
var errReplaced = errors.New("in a file that another has replaced")

// reading is one disk's copy of the resource.
type reading struct {
	err      error // why the rest means nothing
	geometry ondisk.Geometry
	mark     ondisk.Member
	history
}

func (c reading) marked() bool { return c.mark.Disks != 0 }

// survey reads the disks until they are in order, or plainly are not.
func (s *Set) survey(needed int) verdict {
	now := s.onEach(needed, s.grace(), s.read)
	v := s.judge(s.knowledge(), now, now)
	for try := 1; try < rereads && (v.refusal != nil || v.doubt != nil && s.mostWork(now)); try++ {
		patience := s.grace()
		if v.refusal == nil && try == rereads-1 {
			patience = env.Forever // only a slow disk can settle it
		}
		before := now
		now = s.onEach(needed, patience, s.read)
		v = s.judge(s.knowledge(), before, now)
	}
	return v
}

func (s *Set) mostWork(copies []reading) bool {
	return s.isMajority(len(slices.DeleteFunc(slices.Clone(copies), func(c reading) bool { return c.err != nil })))
}

// grace is how long the other disks get, once most have answered.
func (s *Set) grace() time.Duration { return min(s.timeout/8, time.Second) }

// onEach runs op on all disks at once. Those that are too slow give blockio.ErrTimeout.
func (s *Set) onEach(needed int, patience time.Duration, op func(disk int) reading) []reading {
	var mu sync.Mutex
	results := slices.Repeat([]reading{{err: blockio.ErrTimeout}}, len(s.disks))
	most, all := make(chan struct{}), make(chan struct{})
	var answered, worked int
	var tasks []<-chan struct{}
	for i := range s.disks {
		tasks = append(tasks, s.env.Go(func() {
			result := op(i)
			mu.Lock()
			defer mu.Unlock()
			if results[i] = result; result.err == nil {
				if worked++; s.isMajority(worked) && !env.Closed(most) {
					close(most)
				}
			}
			if answered++; answered == len(s.disks) {
				close(all)
			}
		}))
	}
	if needed != noDisk {
		s.env.Wait(env.Forever, tasks[needed])
	}
	s.env.Wait(env.Forever, most, all)
	s.env.Wait(patience, all)
	mu.Lock()
	defer mu.Unlock()
	return slices.Clone(results)
}

func (s *Set) read(i int) reading {
	d := s.disks[i]
	if err := rindex.CheckCopy(d.Device, d.Offset, s.timeout); errors.Is(err, rindex.ErrRestarted) {
		return reading{err: d.refuse(err.Error())}
	} else if err != nil {
		return reading{err: err}
	}
	l, err := d.leader(s.timeout)
	if err != nil {
		return reading{err: err}
	}
	g, err := s.checkLeader(d, l)
	if err != nil {
		return reading{err: err}
	}
	head := make([]byte, g.Sectors(ondisk.HeadSectors(int(l.NumHosts))))
	if err := d.Device.Read(head, d.Offset, s.timeout); err != nil {
		return reading{err: err}
	}
	mark, err := s.markOf(d, g)
	return reading{err, g, mark, newHistory(l, g, head)}
}

// markOf fails for a file whose path leads to another. Hosts that open that one
// count it as the same disk, if it is a copy, and their majority need not meet ours.
func (s *Set) markOf(d Disk, g ondisk.Geometry) (ondisk.Member, error) {
	replaced := files.BeginCheckReplaced(d.Device, s.timeout)
	mark, err := d.Mark(g, s.timeout)
	other := replaced()
	if errors.Is(other, files.ErrReplaced) {
		other = fmt.Errorf("%s is %w; mount again to use the new one", d.Label, errReplaced)
	}
	return mark, cmp.Or(other, err)
}

// leader returns the first record, which is blank if the storage ends before it.
func (d Disk) leader(timeout time.Duration) (l ondisk.Leader, err error) {
	for range rereads {
		sector, err := rindex.ReadPadded(d.Device, d.Offset, int64(d.Device.SectorSize()), timeout)
		if err != nil {
			return l, err
		}
		if l = ondisk.DecodeLeader(sector); l.Intact() {
			break
		}
	}
	return l, nil
}

// checkLeader returns the geometry of a leader that a ballot could use.
func (s *Set) checkLeader(d Disk, l ondisk.Leader) (ondisk.Geometry, error) {
	if err := l.CheckResource(s.lockspace, s.name); err != nil {
		return ondisk.Geometry{}, err
	}
	g, _ := l.Geometry()
	if least := d.Device.SectorSize(); g.SectorSize < least {
		return g, fmt.Errorf("%w: it has %d-byte sectors on storage with %d", errs.ErrUnsupported, g.SectorSize, least)
	}
	return g, nil
}
