// Package status gathers what "leasefs status" shows, and prints it.
package status

import (
	"cmp"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/plain"
)

// The types here are the shape of --json, which docs/operations.md describes.
// Fields may be added, but never changed or removed. What is not known is null.

// Report is one look at a mount or at storage.
type Report struct {
	Version    int         `json:"version"`
	Time       time.Time   `json:"time"`
	Source     string      `json:"source"`
	Lockspaces []Lockspace `json:"lockspaces"`
}

// Lockspace is one lockspace.
type Lockspace struct {
	Name      string     `json:"name"`
	UUID      *string    `json:"uuid"`
	Storage   string     `json:"storage"`
	IOTimeout float64    `json:"io_timeout_seconds"`
	Problem   *string    `json:"problem"`
	Mount     *Mount     `json:"mount"`
	Hosts     []Host     `json:"hosts"`
	Resources []Resource `json:"resources"`
	Format    *string    `json:"format"`
	Disks     []Disk     `json:"disks"`
}

// Disk is one of a native lockspace's, as it was at its last use.
type Disk struct {
	Path    string  `json:"path"`
	State   string  `json:"state"`
	Problem *string `json:"problem"`
}

const diskOK, diskFailed = "ok", "failed"

// Mount is the mount's own place in a lockspace.
type Mount struct {
	State       string    `json:"state"`
	HostID      *int      `json:"host_id"`
	Generation  *uint64   `json:"generation"`
	Protection  string    `json:"protection"`
	LastRenewal *float64  `json:"last_renewal_seconds"`
	FencingIn   *float64  `json:"fencing_in_seconds"`
	Renewals    []Renewal `json:"renewals"`
}

// Renewal is one try at renewing.
type Renewal struct {
	Seconds float64 `json:"seconds"`
	Failed  bool    `json:"failed"`
}

// Identity is one life of a host, and how it is.
type Identity struct {
	HostID     int    `json:"host_id"`
	Generation uint64 `json:"generation"`
	HostName   Name   `json:"host_name"`
	State      string `json:"state"`
}

// Name is a host's name, or empty if that is not known.
type Name string

func (n Name) MarshalJSON() ([]byte, error) { return json.Marshal(unlessZero(string(n))) }

// Host is a slot that was ever used.
type Host struct {
	Identity
	Silent   *float64 `json:"silent_seconds"`
	Takeover *float64 `json:"takeover_seconds"`
	Problem  *string  `json:"problem"`
}

// Resource is one resource.
type Resource struct {
	Name         string     `json:"name"`
	State        string     `json:"state"`
	Lver         *uint64    `json:"lver"`
	Problem      *string    `json:"problem"`
	Holders      []Holder   `json:"holders"`
	Waiters      []Identity `json:"waiters"`
	LocalWaiting *int       `json:"local_waiter_count"`
	LocalWaiters []Process  `json:"local_waiters"`
	Slots        *int       `json:"slots"`
	Pins         []Pin      `json:"pins"`
}

// Pin is one host's pin.
type Pin struct {
	HostID   int       `json:"host_id"`
	HostName string    `json:"host_name"`
	Since    time.Time `json:"since"`
	Note     *string   `json:"note"`
}

// Holder is one host's hold.
type Holder struct {
	Identity
	Local     bool      `json:"local"`
	Held      *float64  `json:"held_seconds"`
	Takers    []Process `json:"takers"`
	Notes     []string  `json:"notes"`
	Processes []Process `json:"processes"`
}

// Process is a process on some host.
type Process struct {
	PID     int    `json:"pid"`
	Command string `json:"command"`
}

const unknown = "unknown"

func newReport(source string) Report {
	return Report{Version: 1, Time: time.Now().UTC().Truncate(time.Second), Source: source, Lockspaces: []Lockspace{}}
}

func newLockspace(name string) Lockspace {
	return Lockspace{Name: plain.Text(name), Hosts: []Host{}, Resources: []Resource{}, Disks: []Disk{}}
}

func newResource(name string) Resource {
	return Resource{Name: plain.Text(name), State: unknown, Holders: []Holder{}, Waiters: []Identity{}, Pins: []Pin{}}
}

func newHolder(who Identity) Holder {
	return Holder{Identity: who, Takers: []Process{}, Notes: []string{}}
}

// is reports whether there is a mount, and it has joined as that host.
func (m *Mount) is(who Identity) bool {
	return m != nil && m.HostID != nil && m.Generation != nil && *m.HostID == who.HostID && *m.Generation == who.Generation
}

func (l *Lockspace) note(err error) { l.Problem = cmp.Or(l.Problem, problem(err)) }

func problem(err error) *string {
	if err == nil {
		return nil
	}
	return new(plain.Message(err.Error()))
}

func unlessZero[V comparable](v V) *V {
	var zero V
	if v == zero {
		return nil
	}
	return &v
}

// setSilence fills in the times of a host whose slot can tell them.
func (h *Host) setSilence(silent, expiry time.Duration) {
	if h.Problem == nil && h.State != "free" {
		silent = silent.Round(time.Millisecond)
		h.Silent, h.Takeover = new(silent.Seconds()), new(max(0, expiry-silent).Seconds())
	}
}

// readers is how many resources are read at once, since each read waits for the storage.
const readers = 8

// readEach fills in the resources. After a read that failed slowly the rest stay
// unknown, since each would take as long. read reports whether one still exists.
func (l *Lockspace) readEach(names []string, read func(i int, r *Resource) (exists bool, err error)) {
	var hang atomic.Pointer[string]
	var wg sync.WaitGroup
	all := make([]Resource, len(names))
	for first := range readers {
		wg.Go(func() {
			for i := first; i < len(names); i += readers {
				r, began := newResource(names[i]), time.Now()
				if r.Problem = hang.Load(); r.Problem != nil {
					all[i] = r
					continue
				}
				exists, err := read(i, &r)
				if err != nil && time.Since(began) >= time.Second {
					hang.Store(problem(err))
				}
				if r.Problem = cmp.Or(problem(err), r.Problem); exists {
					all[i] = r
				}
			}
		})
	}
	wg.Wait()
	l.Resources = slices.DeleteFunc(all, func(r Resource) bool { return r.Name == "" })
}
