package status

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/lease"
)

// Settle watches the hosts until none is unknown, for at most the limit. A
// negative limit is 3T, in which a host that lives renews.
func Settle(ctx context.Context, storage *lease.Storage, limit time.Duration, waiting func(time.Duration)) {
	for began, told := time.Now(), false; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		var needed time.Duration
		for _, ls := range storage.Lockspaces() {
			hosts, _ := ls.Hosts() // the report will have the error
			for _, h := range hosts {
				if h.Problem == nil && (h.Liveness == lease.HostUnknown || h.Liveness == lease.HostFailing) {
					needed = max(needed, (h.Expiry-h.FenceTimeout)*3/8)
				}
			}
		}
		if needed > 0 && limit >= 0 {
			needed = limit
		}
		if time.Since(began) >= needed {
			return
		}
		if !told {
			told = true
			waiting(needed)
		}
	}
}

// OfStorage reads storage. It knows of hosts what earlier reads have shown.
func OfStorage(storage *lease.Storage) Report {
	report := newReport("storage")
	for _, ls := range storage.Lockspaces() {
		info := ls.Info()
		l := newLockspace(info.Name)
		l.UUID, l.Storage, l.IOTimeout, l.Problem = unlessZero(info.UUID), plain.Text(info.Path), info.IOTimeout.Seconds(), problem(info.Problem)
		hosts, err := ls.Hosts()
		l.note(err)
		for _, h := range hosts {
			host := Host{Identity: identity(h.ID, h.Generation, h.Name, h.Liveness), Problem: problem(h.Problem)}
			host.setSilence(h.Silent, h.Expiry)
			l.Hosts = append(l.Hosts, host)
		}
		resources, err := ls.Resources()
		l.note(err)
		resources = slices.DeleteFunc(resources, lease.Resource.IsDir)
		slices.SortFunc(resources, func(a, b lease.Resource) int { return strings.Compare(a.Name(), b.Name()) })
		var names []string
		for _, r := range resources {
			names = append(names, r.Name())
		}
		l.readEach(names, func(i int, r *Resource) (bool, error) {
			s, err := ls.Inspect(resources[i])
			if err == nil {
				r.fill(s)
			}
			return !errors.Is(err, lease.ErrNotFound), err
		})
		l.Format, l.Disks = unlessZero(info.Format), disksOf(ls) // last, so that they have been used
		report.Lockspaces = append(report.Lockspaces, l)
	}
	return report
}

func disksOf(ls *lease.Lockspace) []Disk {
	disks := []Disk{}
	for _, d := range ls.Disks() {
		disk := Disk{plain.Text(d.Path), diskOK, problem(d.Problem)}
		if d.Problem != nil {
			disk.State = diskFailed
		}
		disks = append(disks, disk)
	}
	return disks
}

func identity(id int, generation uint64, name string, liveness lease.Liveness) Identity {
	return Identity{id, generation, Name(plain.Text(name)), string(liveness)}
}

func (r *Resource) fill(s lease.ResourceStatus) {
	r.State, r.Problem = string(s.State), problem(s.Problem)
	for _, f := range s.Leader {
		if lver, err := strconv.ParseUint(f.Value, 10, 64); f.Label == "lver" && err == nil && s.Problem == nil {
			r.Lver = &lver
		}
	}
	for _, h := range s.Holders {
		holder := newHolder(identity(h.HostID, h.Generation, h.HostName, h.Liveness))
		if len(r.Holders) == 0 {
			holder.Held = unlessZero(s.HeldFor.Seconds())
		}
		if h.PID != 0 {
			holder.Takers = append(holder.Takers, Process{h.PID, plain.Text(h.Command)})
		}
		if h.Note != "" {
			holder.Notes = append(holder.Notes, plain.Text(strings.TrimSuffix(h.Note, "\n")))
		}
		r.Holders = append(r.Holders, holder)
	}
	r.Slots = unlessZero(s.Slots)
	for _, p := range s.Pins {
		r.Pins = append(r.Pins, Pin{p.HostID, plain.Text(p.HostName), p.Since.UTC().Truncate(time.Second), unlessZero(plain.Text(p.Note))})
	}
	for _, w := range s.Waiters {
		r.Waiters = append(r.Waiters, identity(w.HostID, w.Generation, w.HostName, w.Liveness))
	}
}
