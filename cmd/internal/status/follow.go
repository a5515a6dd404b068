package status

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/plain"
)

// Sight is a line of "leasefs watch", and the shape of its --json.
type Sight struct {
	Time    time.Time   `json:"time"`
	State   string      `json:"state"`
	Token   *uint64     `json:"token"`
	Holders []Following `json:"holders"`
	Problem *string     `json:"problem"`
}

// Following is a holder or a pin.
type Following struct {
	HostID   int      `json:"host_id"`
	HostName Name     `json:"host_name"`
	Pinned   bool     `json:"pinned"`
	Notes    []string `json:"notes"`

	takers []Process
}

// Unseen is the Sight of a resource that could not be opened. One that is not there is free.
func Unseen(err error) Sight {
	s := Sight{Time: time.Now().UTC().Truncate(time.Millisecond), State: "free", Holders: []Following{}}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		s.State, s.Problem = unknown, new(plain.Message(err.Error()))
	}
	return s
}

// Follow reads a resource. It leaves out the dead, whom nobody should follow.
func Follow(file *os.File) Sight {
	r, err := OfResource(file)
	if gone(err) {
		return Unseen(nil)
	}
	s := Unseen(err)
	if err != nil {
		return s
	}
	if s.State, s.Problem = r.State, r.Problem; r.State == "exclusive" {
		s.Token = r.Lver
	}
	for _, h := range r.Holders {
		if h.State != "dead" && h.State != "free" {
			s.Holders = append(s.Holders, Following{HostID: h.HostID, HostName: h.HostName, Notes: h.Notes, takers: h.Takers})
		}
	}
	for _, p := range r.Pins {
		pin := Following{HostID: p.HostID, HostName: Name(p.HostName), Pinned: true, Notes: []string{}}
		if p.Note != nil {
			pin.Notes = append(pin.Notes, *p.Note)
		}
		s.Holders = append(s.Holders, pin)
	}
	slices.SortStableFunc(s.Holders, func(a, b Following) int { return a.HostID - b.HostID })
	return s
}

// Key differs between two that are worth a line each.
func (s Sight) Key() string { return fmt.Sprintf("%s %v", s.Line(), s.Holders) }

// Line has the first note. The hosts are one word, however they are named.
func (s Sight) Line() string {
	var hosts []string
	token, note := "-", ""
	for _, h := range s.Holders {
		hosts = append(hosts, strings.NewReplacer(" ", `\x20`, ",", `\x2c`).Replace(cmp.Or(string(h.HostName), fmt.Sprint(h.HostID))))
		note = cmp.Or(append([]string{note}, h.Notes...)...)
	}
	if s.Token != nil {
		token = fmt.Sprint(*s.Token)
	}
	return strings.TrimSuffix(fmt.Sprintf("%s %s %s %s", s.State, cmp.Or(strings.Join(hosts, ","), "-"), token, note), " ")
}
