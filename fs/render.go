package fs

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/leasefs/leasefs/fs/internal/control"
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

// addProcesses shows all the sharers of this host, though the disk has room for one.
func (p *page) addProcesses(holder lease.Holder, local []*hold) {
	add := func(pid int, command, note string) {
		if pid != 0 {
			p.add("process", fmt.Sprintf("%d %d %s", holder.HostID, pid, command))
		}
		if note != "" {
			p.add("note", strings.TrimSuffix(note, "\n"))
		}
	}
	if len(local) > 1 {
		if us := local[0].session.host.Health(); us.ID == holder.HostID && us.Generation == holder.Generation {
			for _, h := range local {
				h.noteMu.Lock()
				add(h.taker.PID, h.taker.Command, h.note)
				h.noteMu.Unlock()
			}
			return
		}
	}
	add(holder.PID, holder.Command, holder.Note)
}

func (h *handle) render() ([]byte, error) {
	switch s := h.node.space; h.node.kind {
	case statusFile:
		return h.renderStatus(), nil
	case hostFile:
		id, _ := strconv.Atoi(h.node.name) // checked by the look-up
		return h.renderHost(id)
	case valueFile:
		return s.readValue(h.resource)
	}
	return h.renderResource()
}

func (h *handle) renderResource() (page, error) {
	s := h.node.space
	if err := s.known.hanging(); err != nil {
		return nil, err
	}
	s.settle(h.node.name)
	local := s.holdsOn(h.resource)
	status, err := s.ls.Inspect(h.resource)
	if errors.Is(err, lease.ErrNotFound) || s.retiredBy(err) {
		return nil, errLookAgain
	} else if err != nil {
		return nil, err
	}
	var p page
	p.addFields(status.Leader)
	p.add("state", string(status.State))
	for _, holder := range status.Holders {
		p.addHost("holder", holder.HostID, holder.Generation, holder.Liveness, holder.HostName)
	}
	for _, holder := range status.Holders {
		p.addProcesses(holder, local)
	}
	for _, waiter := range status.Waiters {
		p.addHost("waiter", waiter.HostID, waiter.Generation, waiter.Liveness, waiter.HostName)
	}
	// A descriptor whose hold was lost must not pick up its successor's token.
	if own := h.hold.Load(); len(local) == 1 && (own == nil || own == local[0]) {
		if token := local[0].token(); token != 0 {
			p.add("token", fmt.Sprint(token))
		}
	}
	h.details.Store(&control.Details{Held: ages(status, local)})
	p.addProblem(status.Problem)
	return p, nil
}

func (h *handle) renderHost(id int) (page, error) {
	host, err := h.node.space.ls.Host(id)
	var p page
	p.addFields(host.Slot)
	p.add("state", string(host.Liveness))
	p.add("fence_timeout", fmt.Sprint(host.FenceTimeout.Seconds()))
	h.details.Store(&control.Details{Silent: host.Silent, Expiry: host.Expiry})
	p.addProblem(host.Problem)
	return p, err
}

// renderStatus does no I/O, so it answers whatever the storage does.
func (h *handle) renderStatus() page {
	s := h.node.space
	now, info := s.standing(), s.ls.Info()
	state, health := now.state, now.health
	hostName, protection := "", "none"
	if join := s.config.Join; join != nil {
		hostName, protection = join.HostName, s.fs.protection
	}
	var p page
	p.add("state", string(state))
	p.add("uuid", info.UUID)
	p.add("host_id", fmt.Sprint(health.ID))
	p.add("generation", fmt.Sprint(health.Generation))
	p.add("host_name", hostName)
	p.add("storage", s.where())
	p.add("io_timeout", fmt.Sprint(info.IOTimeout.Seconds()))
	p.add("fence_timeout", fmt.Sprint(health.FenceTimeout.Seconds()))
	p.add("protection", protection)
	p.add("last_renewal_seconds", fmt.Sprint(int(health.SinceRenewal.Seconds())))
	p.add("offset", fmt.Sprint(info.Offset))
	var left time.Duration
	if state == joined || state == failing {
		left = now.session.timeLeft(health)
		p.add("fencing_in_seconds", fmt.Sprint(int(left.Seconds())))
	}
	h.details.Store(&control.Details{FencingIn: left})
	if now.session != nil {
		renewals, _ := now.session.host.Renewals()
		for _, r := range renewals {
			outcome := "ok"
			if r.Failed {
				outcome = "failed"
			}
			p.add("renewal", fmt.Sprintf("%.6f %s", r.Took.Seconds(), outcome))
		}
	}
	p.addProblem(cmp.Or(now.problem, info.Problem))
	return p
}
