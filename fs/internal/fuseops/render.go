package fuseops

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/control"
	"github.com/leasefs/leasefs/fs/internal/session"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// page is a file's text: "label value" lines.
type page []byte

func (p *page) add(label, value string) {
	*p = fmt.Appendf(*p, "%s %s\n", label, lease.Printable(value))
}

func (p *page) addFields(fields []lease.Field) {
	for _, f := range fields {
		p.add(f.Label, f.Value)
	}
}

func (p *page) addProblem(err error) {
	if err != nil {
		p.add("problem", err.Error())
	}
}

func (p *page) addHost(label string, id int, generation uint64, liveness lease.Liveness, name string) {
	p.add(label, fmt.Sprintf("%d %d %s %s", id, generation, liveness, name))
}

func (p *page) addDisks(disks []lease.Disk) {
	if len(disks) == 0 {
		return
	}
	p.add("disks", fmt.Sprint(len(disks)))
	p.add("disks_working", fmt.Sprint(session.Working(disks)))
	for _, d := range disks {
		if d.Problem == nil {
			p.add("disk", "ok "+d.Path)
		} else {
			p.add("disk", "failed "+d.Path)
			p.add("disk_problem", d.Problem.Error())
		}
	}
}

func (p *page) addSlotsAndPins(r lease.ResourceStatus) {
	taken := len(r.Pins)
	for _, h := range r.Holders {
		if h.Liveness != lease.HostDead && h.Liveness != lease.HostFree {
			taken += h.Slots
		}
	}
	if r.Slots != 0 {
		p.add("slots", fmt.Sprint(taken, r.Slots))
	}
	for _, pin := range r.Pins {
		if p.add("pin", fmt.Sprintf("%d %s %s", pin.HostID, pin.Since.UTC().Format(time.RFC3339), pin.HostName)); pin.Note != "" {
			p.add("pin_note", pin.Note)
		}
	}
}

// seconds has no more digits than the milliseconds need.
func seconds(d time.Duration) string {
	return strconv.FormatFloat(float64(d.Milliseconds())/1000, 'f', -1, 64)
}

func (h *handle) render(reader caller.Thread) ([]byte, error) {
	if h.history != nil {
		return h.history, nil
	}
	switch h.Kind {
	case tree.Status:
		return h.renderStatus(), nil
	case tree.Host:
		return h.renderHost()
	case tree.Value:
		return h.value.Read()
	case tree.LockFile:
		file, err := h.space.LockFile(h.Name, h.editions, reader)
		return []byte(file.Note), err
	}
	return h.renderResource()
}

func (h *handle) renderResource() (page, error) {
	r, err := h.file.Inspect()
	if err != nil {
		return nil, err
	}
	var p page
	p.addFields(r.Leader)
	p.add("state", string(r.State))
	for _, holder := range r.Holders {
		p.addHost("holder", holder.HostID, holder.Generation, holder.Liveness, holder.HostName)
	}
	for _, process := range r.Processes {
		if process.PID != 0 {
			p.add("process", fmt.Sprintf("%d %d %s", process.HostID, process.PID, process.Command))
		}
		if process.Note != "" {
			p.add("note", strings.TrimSuffix(process.Note, "\n"))
		}
	}
	for _, waiter := range r.Waiters {
		p.addHost("waiter", waiter.HostID, waiter.Generation, waiter.Liveness, waiter.HostName)
	}
	p.addSlotsAndPins(r.ResourceStatus)
	if r.Token != 0 {
		p.add("token", fmt.Sprint(r.Token))
	}
	h.details.Store(&control.Details{Held: r.Ages})
	p.addProblem(r.Problem)
	return p, nil
}

func (h *handle) renderHost() (page, error) {
	host, err := h.host()
	var p page
	p.addFields(host.Slot)
	p.add("state", string(host.Liveness))
	p.add("fence_timeout", seconds(host.FenceTimeout))
	h.details.Store(&control.Details{Silent: host.Silent, Expiry: host.Expiry})
	p.addProblem(host.Problem)
	return p, err
}

// renderStatus does no I/O, so it answers whatever the storage does.
func (h *handle) renderStatus() page {
	now, info := h.space.Standing(), h.space.Lockspace.Info()
	health, grain := now.Health, time.Second
	if info.IOTimeout%time.Second != 0 {
		grain = time.Millisecond // otherwise they stay whole, for shell arithmetic
	}
	var p page
	p.add("state", string(now.State))
	p.add("uuid", info.UUID)
	p.add("host_id", fmt.Sprint(health.ID))
	p.add("generation", fmt.Sprint(health.Generation))
	p.add("host_name", now.HostName)
	p.add("storage", session.Where(h.space.Config))
	p.add("io_timeout", seconds(info.IOTimeout))
	p.add("fence_timeout", seconds(health.FenceTimeout))
	p.add("protection", now.Protection)
	p.add("last_renewal_seconds", seconds(health.SinceRenewal.Truncate(grain)))
	p.add("offset", fmt.Sprint(info.Offset))
	if now.Renewing() {
		p.add("fencing_in_seconds", seconds(now.FencingIn.Truncate(grain)))
	}
	h.details.Store(&control.Details{FencingIn: now.FencingIn})
	for _, r := range now.Renewals {
		outcome := "ok"
		if r.Failed {
			outcome = "failed"
		}
		p.add("renewal", fmt.Sprintf("%.6f %s", r.Took.Seconds(), outcome))
	}
	p.add("format", info.Format)
	p.addDisks(h.space.Disks())
	p.addProblem(cmp.Or(now.Problem, info.Problem))
	return p
}
