package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/area"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/member"
)

// Host is a [format.Host].
type Host struct {
	*member.Member
	format.Warnings
	ls      *Lockspace
	names   *catalogue
	blocks  *area.Table
	grants  *grant.Host
	options format.JoinOptions
}

func (ls *Lockspace) timeouts(o format.JoinOptions) delta.Timeouts {
	return delta.Timeouts{IO: ls.options.IOTimeout, Fence: cmp.Or(o.FenceTimeout, ls.last().set.Timeouts.Fence)}
}

func (ls *Lockspace) CheckJoin(o format.JoinOptions) error {
	if set := ls.last().set; o.HostID < 0 || o.HostID > set.Hosts {
		return fmt.Errorf("%w: host ID %d; lockspace %q allows 1 to %d", errs.ErrInvalid, o.HostID, set.Name, set.Hosts)
	}
	return cmp.Or(ls.problem(), o.Check(ls.options), checkTimeouts(ls.timeouts(o)))
}

func (ls *Lockspace) Join(ctx context.Context, o format.JoinOptions) (format.Host, error) {
	h, err := ls.join(ctx, o, false)
	if err != nil {
		return nil, err
	}
	h.grants.Go(h.keepTidying)
	return h, nil
}

func (ls *Lockspace) join(ctx context.Context, o format.JoinOptions, tool bool) (h *Host, err error) {
	if err := cmp.Or(ls.CheckJoin(o), ls.denied()); err != nil {
		return nil, err
	}
	if wait := ls.readyAt - ls.env.Now(); wait > 0 {
		if err := env.Sleep(ctx, ls.env, wait); err != nil {
			return nil, err
		}
	}
	c := member.Config{HostID: o.HostID, Tool: tool, Name: o.HostName, Timeouts: ls.timeouts(o), StopOrphans: o.StopOrphans, Progress: o.Progress}
	if o.Fence != "" && o.StopOrphans != nil {
		c.Fence = layout.Sum([]byte(o.Fence)) | 1
	}
	err = ls.read(func(names *catalogue) error {
		c.Former = ls.retireFormer()
		m, err := member.Join(ctx, names.set, c)
		if err == nil {
			h = &Host{Member: m, ls: ls, names: names, blocks: area.NewTable(m), grants: grant.NewHost(ls.env, m.Term, m), options: o}
		}
		return err
	})
	if err != nil {
		if gone := ls.Check(); errors.Is(gone, files.ErrRemoved) {
			return nil, gone
		}
		return nil, err
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.joined = append(ls.joined, h.Member)
	return h, nil
}

// denied returns why a disk may not be written.
func (ls *Lockspace) denied() error {
	for _, d := range ls.last().set.Config().Members {
		if file, ok := d.File().(*files.File); ok && file.Denied != nil {
			return file.Denied
		}
	}
	return nil
}

// asTool runs work as a host that is there only for that.
func (ls *Lockspace) asTool(ctx context.Context, name string, work func(*Host) error) error {
	h, err := ls.join(ctx, format.JoinOptions{HostName: name}, true)
	if err != nil {
		return err
	}
	err = work(h)
	return cmp.Or(err, cmp.Or(h.grants.Stop(), h.Leave()))
}

// holdersGone moves a member to those whose leases may be freed.
func (ls *Lockspace) holdersGone(m *member.Member) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if i := slices.Index(ls.joined, m); i >= 0 {
		ls.joined, ls.former = slices.Delete(ls.joined, i, i+1), append(ls.former, m)
	}
}

// retireFormer returns those that it could not.
func (ls *Lockspace) retireFormer() []*member.Member {
	ls.mu.Lock()
	former, set := slices.Clone(ls.former), ls.names.set
	ls.mu.Unlock()
	var retired []*member.Member
	for _, m := range former {
		if _ = m.Retire(set); m.Retired() { // a failure leaves the slot with this machine
			retired = append(retired, m)
		}
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.former = slices.DeleteFunc(ls.former, func(m *member.Member) bool { return slices.Contains(retired, m) })
	return slices.Clone(ls.former)
}

func (h *Host) Grants() *grant.Host { return h.grants }

func (h *Host) Ready(context.Context) error { return nil }

func (h *Host) Leave() error {
	if err := h.Term.Check(); err != nil {
		return err
	}
	defer h.ls.holdersGone(h.Member)
	return h.Member.Leave()
}

// Rejoin needs no wait for the old generation's writes, since it can take another slot.
func (h *Host) Rejoin(ctx context.Context, progress func(string)) (format.Host, error) {
	h.ls.holdersGone(h.Member)
	o := h.options
	o.Progress = progress
	return h.ls.Join(ctx, o)
}
