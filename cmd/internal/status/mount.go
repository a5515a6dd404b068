package status

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unique"

	"github.com/leasefs/leasefs/cmd/internal/page"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
)

// OfMount reads a mount's files: all of them, or within a lockspace, a directory or a resource.
func OfMount(mountpoint, within string) (Report, error) {
	report := newReport("mount")
	var st syscall.Stat_t
	if err := syscall.Stat(filepath.Join(mountpoint, within), &st); err != nil {
		return report, &os.PathError{Op: "stat", Path: filepath.Join(mountpoint, within), Err: err}
	}
	space, resource, _ := strings.Cut(within, "/")
	if top, _, _ := strings.Cut(resource, "/"); lease.IsReserved(top) {
		return report, fmt.Errorf("%w: %q is not a lockspace or a resource", lease.ErrInvalid, within)
	}
	spaces, err := list(mountpoint, strings.TrimPrefix(space, "."))
	if err != nil {
		return report, err
	}
	holding, err := fs.Holding(st.Dev)
	if err != nil {
		return report, err
	}
	for _, name := range spaces {
		l, dir := newLockspace(name), filepath.Join(mountpoint, name)
		if err := l.readStatus(dir); gone(err) {
			continue
		} else if err != nil {
			return report, err
		}
		l.note(l.readHosts(dir))
		names := []string{resource}
		if st.Mode&syscall.S_IFMT == syscall.S_IFDIR {
			names, err = resourcesIn(dir, resource)
			slices.Sort(names)
		}
		l.note(err)
		l.readEach(names, func(i int, r *Resource) (bool, error) {
			p, err := readFile(filepath.Join(dir, names[i]))
			if err == nil {
				r.parse(p, l.Mount, holding[p.inode])
			}
			return !gone(err), err
		})
		report.Lockspaces = append(report.Lockspaces, l)
	}
	return report, nil
}

func gone(err error) bool { return errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ESTALE) }

// list returns the names in a directory, or else just the one that is wanted.
func list(dir, only string) (names []string, err error) {
	if only != "" {
		return []string{only}, nil
	}
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), ".") {
			names = append(names, e.Name())
		}
	}
	return names, err
}

// resourcesIn returns the paths of those in a lockspace's directory, at any depth.
func resourcesIn(lockspace, dir string) (names []string, err error) {
	entries, err := os.ReadDir(filepath.Join(lockspace, dir))
	for i := 0; i < len(entries) && err == nil; i++ {
		switch name := filepath.Join(dir, entries[i].Name()); {
		case lease.IsReserved(name):
		case entries[i].IsDir():
			var below []string
			below, err = resourcesIn(lockspace, name)
			if names = append(names, below...); gone(err) {
				err = nil
			}
		default:
			names = append(names, name)
		}
	}
	return names, err
}

// mountFile is what a file on the mount tells.
type mountFile struct {
	page.Page
	inode   uint64
	details fs.Details
}

func readFile(path string) (p mountFile, err error) {
	file, err := os.Open(path)
	if err != nil {
		return p, err
	}
	defer file.Close()
	return readOpen(file)
}

func readOpen(file *os.File) (p mountFile, err error) {
	text, err := io.ReadAll(file)
	if err != nil {
		return p, err
	}
	info, err := file.Stat()
	if err != nil {
		return p, err
	}
	p.Page, p.inode = page.Parse(text), info.Sys().(*syscall.Stat_t).Ino
	p.details, _ = fs.DetailsOf(file) // without them, those things are unknown
	return p, nil
}

// seconds is nil for a label that the file does not have.
func seconds(text string) *float64 {
	if n, err := strconv.ParseFloat(text, 64); err == nil {
		return &n
	}
	return nil
}

func whole(text string) uint64 {
	n, _ := strconv.ParseUint(text, 10, 64)
	return n
}

// fields splits off all but the last of n, which may have spaces.
func fields(value string, n int) []string {
	return append(strings.SplitN(value, " ", n), make([]string, n)...)
}

func (l *Lockspace) readStatus(dir string) error {
	p, err := readFile(filepath.Join(dir, ".status"))
	l.UUID, l.Storage, l.IOTimeout, l.Problem = unlessZero(p.Get("uuid")), p.Get("storage"), *cmp.Or(seconds(p.Get("io_timeout")), new(0.0)), unlessZero(p.Get("problem"))
	l.Format, l.Disks = unlessZero(p.Get("format")), parseDisks(p.Page)
	l.Mount = &Mount{
		State: p.Get("state"), HostID: unlessZero(int(whole(p.Get("host_id")))), Generation: unlessZero(whole(p.Get("generation"))),
		Protection: p.Get("protection"), FencingIn: seconds(p.Get("fencing_in_seconds")), Renewals: []Renewal{},
	}
	if l.Mount.HostID != nil {
		l.Mount.LastRenewal = seconds(p.Get("last_renewal_seconds"))
	}
	for _, renewal := range p.All("renewal") {
		if f := fields(renewal, 3); seconds(f[0]) != nil {
			l.Mount.Renewals = append(l.Mount.Renewals, Renewal{*seconds(f[0]), f[1] != "ok"})
		}
	}
	return err
}

func (l *Lockspace) readHosts(dir string) error {
	ids, err := list(filepath.Join(dir, ".hosts"), "")
	slices.SortFunc(ids, func(a, b string) int { return cmp.Compare(whole(a), whole(b)) })
	for _, id := range ids {
		p, err := readFile(filepath.Join(dir, ".hosts", id))
		if err != nil {
			return err
		}
		h := Host{Identity: Identity{int(whole(id)), whole(p.Get("owner_generation")), Name(p.Get("resource_name")), p.Get("state")}, Problem: unlessZero(p.Get("problem"))}
		if d := p.details; d.Expiry != 0 {
			h.setSilence(d.Silent, d.Expiry)
		}
		l.Hosts = append(l.Hosts, h)
	}
	return err
}

// OfResource reads one that is open, less what only its own mount's processes tell.
func OfResource(file *os.File) (Resource, error) {
	r := newResource(filepath.Base(file.Name()))
	p, err := readOpen(file)
	if err == nil {
		r.parse(p, nil, nil)
	}
	return r, err
}

func parseIdentity(value string) Identity {
	f := fields(value, 4)
	return Identity{int(whole(f[0])), whole(f[1]), Name(f[3]), f[2]}
}

func (r *Resource) parse(p mountFile, m *Mount, holding []fs.Process) {
	// A free resource, as most are, keeps nothing of the page.
	r.State, r.Problem, r.LocalWaiters = unique.Make(p.Get("state")).Value(), unlessZero(p.Get("problem")), []Process{}
	if r.Problem == nil {
		r.Lver = new(whole(p.Get("lver")))
	}
	r.LocalWaiting = new(p.details.Waiting)
	for _, pid := range p.details.Waiters {
		r.LocalWaiters = append(r.LocalWaiters, Process{pid, cmp.Or(plain.Text(string(p.details.Commands[pid])), unknown)})
	}
	// A note follows its process. With no process it can only be the first holder's.
	noted := 0
	for _, line := range p.Page {
		switch line.Label {
		case "holder":
			r.Holders = append(r.Holders, p.holder(parseIdentity(line.Value), m, holding))
		case "process":
			f := fields(line.Value, 3)
			if noted = slices.IndexFunc(r.Holders, func(h Holder) bool { return h.HostID == int(whole(f[0])) }); noted >= 0 {
				r.Holders[noted].Takers = append(r.Holders[noted].Takers, Process{int(whole(f[1])), f[2]})
			}
		case "note":
			if noted >= 0 && noted < len(r.Holders) {
				r.Holders[noted].Notes = append(r.Holders[noted].Notes, line.Value)
			}
		case "slots":
			r.Slots = new(int(whole(fields(line.Value, 3)[1])))
		case "pin":
			f := fields(line.Value, 3)
			since, _ := time.Parse(time.RFC3339, f[1]) // the mount has spelt it
			r.Pins = append(r.Pins, Pin{HostID: int(whole(f[0])), HostName: f[2], Since: since})
		case "pin_note":
			if len(r.Pins) > 0 {
				r.Pins[len(r.Pins)-1].Note = &line.Value
			}
		case "waiter":
			r.Waiters = append(r.Waiters, parseIdentity(line.Value))
		}
	}
}

func (p mountFile) holder(who Identity, m *Mount, holding []fs.Process) Holder {
	h := newHolder(who)
	if h.Local = m.is(who); h.Local {
		h.Processes = []Process{}
		for _, process := range holding {
			h.Processes = append(h.Processes, Process{process.PID, plain.Text(process.Command)})
		}
		for _, pid := range p.details.Owners {
			if !slices.ContainsFunc(h.Processes, func(known Process) bool { return known.PID == pid }) {
				h.Processes = append(h.Processes, Process{pid, plain.Text(string(p.details.Commands[pid]))})
			}
		}
	}
	if held, known := p.details.Held[h.HostID]; known {
		h.Held = new(held.Round(time.Millisecond).Seconds())
	}
	return h
}
