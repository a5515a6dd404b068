package status

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/job"
	"github.com/mattn/go-runewidth"
)

// mostListed keeps a row to a line or two. The JSON has them all.
const mostListed = 5

// Text returns the report as tables.
func (r Report) Text(colour bool) string {
	s := &screen{colour: colour}
	for i, l := range r.Lockspaces {
		if i > 0 {
			s.WriteString("\n")
		}
		s.summary(l)
		s.disks(l)
		s.hosts(l)
		s.resources(l)
	}
	return s.String()
}

func state(word string) cell {
	switch word {
	case diskOK, "live", "joined", "exclusive", "shared", "pinned":
		return cell{word, green}
	case unknown, "joining", "expired":
		return cell{word, yellow}
	case "free", "browsing":
		return cell{word, normal}
	}
	return cell{word, red}
}

func words(text string) cell { return cell{text: cmp.Or(text, "-")} }

func duration(seconds *float64) string {
	if seconds == nil {
		return unknown
	}
	return (time.Duration(*seconds) * time.Second).String()
}

func (s *screen) summary(l Lockspace) {
	where := cmp.Or(l.Storage, "missing storage")
	if len(l.Disks) > 1 {
		where = fmt.Sprint(len(l.Disks), " disks")
	}
	fmt.Fprintf(s, "%s on %s\n", s.paint(cell{"lockspace " + l.Name, bold}), where)
	if l.Format != nil {
		fmt.Fprintf(s, "format: %s\n", *l.Format)
	}
	if m := l.Mount; m != nil {
		fmt.Fprintf(s, "this mount: %s", s.paint(state(m.State)))
		if m.HostID != nil {
			fmt.Fprintf(s, ", host %d, protection %s, renewed %s ago", *m.HostID, m.Protection, duration(m.LastRenewal))
		}
		if m.State == "failing" {
			fmt.Fprintf(s, "; holders are stopped in %s", duration(m.FencingIn))
		}
		if len(m.Renewals) > 0 {
			s.WriteString("\nrenewals (ms, newest last):")
		}
		for _, r := range m.Renewals {
			c := cell{text: fmt.Sprintf("%.1f", 1000*r.Seconds)}
			if r.Failed {
				c = cell{"failed", red}
			}
			s.WriteString(" " + s.paint(c))
		}
		s.WriteString("\n")
	}
	if l.Problem != nil {
		fmt.Fprintf(s, "%s %s\n", s.paint(cell{"problem:", red}), *l.Problem)
	}
}

// disks leaves out a single one that works, which the summary has named.
func (s *screen) disks(l Lockspace) {
	var rows [][]cell
	for _, d := range l.Disks {
		if len(l.Disks) > 1 || d.State != diskOK {
			rows = append(rows, []cell{words(d.Path), state(d.State), {text: *cmp.Or(d.Problem, new(""))}})
		}
	}
	s.table([]string{"DISK", "STATE", ""}, slices.Values(rows))
}

// takeover is shown for a host that may not renew again.
func (l Lockspace) takeover(h Host) cell {
	switch {
	case h.State == "free", h.State == "live" && h.Silent != nil && *h.Silent <= 3*l.IOTimeout:
		return words("")
	case h.State == "dead":
		return cell{"now", red}
	case h.Takeover == nil:
		return cell{unknown, yellow}
	}
	return cell{"within " + duration(new(math.Ceil(*h.Takeover))), yellow}
}

func (s *screen) hosts(l Lockspace) {
	var rows [][]cell
	for _, h := range l.Hosts {
		silent, remark := "", ""
		if h.State != "free" {
			silent = duration(h.Silent)
		}
		if h.Problem != nil {
			remark = *h.Problem
		} else if l.Mount.is(h.Identity) {
			remark = "this mount"
		}
		rows = append(rows, []cell{words(fmt.Sprint(h.HostID)), words(string(h.HostName)), words(fmt.Sprint(h.Generation)), state(h.State), words(silent), l.takeover(h), {text: remark}})
	}
	s.table([]string{"HOST", "NAME", "GENERATION", "STATE", "SILENT", "TAKEOVER", ""}, slices.Values(rows))
}

// resources makes the rows as they are needed, since there may be a million.
func (s *screen) resources(l Lockspace) {
	s.table([]string{"RESOURCE", "STATE", "HOLDER", "FOR", "PROCESSES", "WAITING", "NOTE"}, func(yield func([]cell) bool) {
		for _, r := range l.Resources {
			for _, row := range r.rows() {
				if !yield(row) {
					return
				}
			}
		}
	})
}

func (r Resource) rows() (rows [][]cell) {
	var waiters []string
	for _, w := range r.Waiters {
		waiters = append(waiters, w.label())
	}
	if waiters = append(waiters, processes(r.LocalWaiters)...); r.LocalWaiting != nil {
		waiters = append(waiters, make([]string, *r.LocalWaiting-len(r.LocalWaiters))...) // only counted
	}
	waiting := words(some(waiters))
	shownState := state(r.State)
	if r.Slots != nil && r.State != "expired" {
		shownState.text = fmt.Sprint(*r.Slots, " slots")
	}
	for _, p := range r.Pins {
		who, since := Identity{HostID: p.HostID, HostName: Name(p.HostName)}.label(), max(0, time.Since(p.Since).Seconds())
		rows = append(rows, []cell{words(r.Name), shownState, words(who), words(duration(&since)), words("pin"), waiting, {text: *cmp.Or(p.Note, new(""))}})
	}
	if len(r.Holders)+len(r.Pins) == 0 {
		rows = append(rows, []cell{words(r.Name), state(r.State), words(""), words(""), words(""), waiting, {*cmp.Or(r.Problem, new("")), red}})
	}
	for _, h := range r.Holders {
		who, shown := words(h.label()), h.Takers
		if h.State != "live" {
			who = cell{h.label() + " " + h.State, state(h.State).style}
		}
		if own := slices.DeleteFunc(slices.Clone(h.Processes), func(p Process) bool { return job.IsHelperName(p.Command) }); len(own) > 0 {
			shown = own
		}
		rows = append(rows, []cell{words(r.Name), shownState, who, words(duration(h.Held)), words(some(processes(shown))), waiting, {text: some(h.Notes)}})
	}
	return rows
}

func (i Identity) label() string {
	if i.HostName == "" {
		return fmt.Sprint("host ", i.HostID)
	}
	return fmt.Sprintf("%s (%d)", i.HostName, i.HostID)
}

func processes(list []Process) (labels []string) {
	for _, p := range list {
		labels = append(labels, fmt.Sprintf("%s[%d]", p.Command, p.PID))
	}
	return labels
}

func some(items []string) string {
	if len(items) > mostListed {
		items = append(slices.Clone(items[:mostListed]), fmt.Sprintf("and %d more", len(items)-mostListed))
	}
	return strings.Join(items, ", ")
}

// style is the parameter of a terminal's colour sequence.
type style string

const (
	normal style = ""
	bold   style = "1"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

type cell struct {
	text  string
	style style
}

type screen struct {
	strings.Builder
	colour bool
}

func (s *screen) paint(c cell) string {
	if !s.colour || c.style == normal {
		return c.text
	}
	return fmt.Sprintf("\x1b[%sm%s\x1b[0m", c.style, c.text)
}

// table aligns by what shows, which text/tabwriter cannot do for colours or wide characters.
func (s *screen) table(heading []string, rows iter.Seq[[]cell]) {
	head, widths, empty := make([]cell, len(heading)), make([]int, len(heading)), true
	for i, text := range heading {
		head[i], widths[i] = cell{text, bold}, len(text)
	}
	for row := range rows {
		for i, c := range row {
			widths[i], empty = max(widths[i], runewidth.StringWidth(c.text)), false
		}
	}
	if empty {
		return
	}
	s.WriteString("\n")
	s.row(head, widths)
	for row := range rows {
		s.row(row, widths)
	}
}

// row allows for a cell that has grown since it was measured, as an age can.
func (s *screen) row(cells []cell, widths []int) {
	line := ""
	for i, c := range cells {
		line += s.paint(c) + strings.Repeat(" ", max(0, widths[i]-runewidth.StringWidth(c.text))+2)
	}
	s.WriteString(strings.TrimRight(line, " ") + "\n")
}
