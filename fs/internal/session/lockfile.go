package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fcntl"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/lease"
)

// A file in .flock stands for a name, through deletion and re-creation, so all here goes by names.

// namedGrant is a grant as of one moment.
type namedGrant struct {
	*grant
	mode Mode
	open bool
}

// grantsNamed returns this mount's grants that are still good, newest first.
func (s *Space) grantsNamed(name string) (named []namedGrant) {
	_, session := s.current()
	if session == nil {
		return nil
	}
	session.mu.Lock()
	defer session.mu.Unlock()
	for _, grants := range session.grants {
		for _, g := range slices.Backward(grants) {
			if g.name == name && g.lost() == nil {
				named = append(named, namedGrant{g, g.mode, g.open()})
			}
		}
	}
	return named
}

// inspectName reads whatever has the name now. If nothing has, that is free.
func (s *Space) inspectName(name string) (status lease.ResourceStatus, err error) {
	if err := s.known.hanging(); err != nil {
		return status, err
	}
	s.releases.settle(name)
	r, known := s.known.get(name)
	if known {
		status, err = s.Lockspace.Inspect(r)
	}
	if !known || errors.Is(err, lease.ErrNotFound) {
		if r, err = s.Find(name); err == nil {
			status, err = s.Lockspace.Inspect(r)
		}
	}
	if errors.Is(err, lease.ErrNotFound) {
		return lease.ResourceStatus{State: lease.Free}, nil
	}
	return status, s.OrStale(s.known.note(err))
}

// liveHolders leaves out those whose leases have expired.
func liveHolders(status lease.ResourceStatus) []lease.Holder {
	return slices.DeleteFunc(slices.Clone(status.Holders), func(h lease.Holder) bool { return h.Liveness == lease.HostDead || h.Liveness == lease.HostFree })
}

// otherHosts returns the live holders that our grants do not account for.
func otherHosts(status lease.ResourceStatus, ours []namedGrant) []lease.Holder {
	if len(ours) == 0 {
		return liveHolders(status)
	}
	us := ours[0].host.Health()
	return slices.DeleteFunc(liveHolders(status), func(h lease.Holder) bool { return h.HostID == us.ID && h.Generation == us.Generation })
}

// covering returns the newest of the grants under which a thread works, or nil.
func covering(grants []namedGrant, t caller.Thread) *grant {
	if len(grants) == 0 || t.TID == 0 {
		return nil
	}
	pid, err := proc.PIDOf(t.TID)
	if i := slices.IndexFunc(grants, func(g namedGrant) bool { return err == nil && g.open && g.entry.Covers(pid) }); i >= 0 {
		return grants[i].grant
	}
	return nil
}

func (g *grant) readNote() string {
	g.noteMu.Lock()
	defer g.noteMu.Unlock()
	return g.note
}

// LockFile is what a file or directory in .flock shows.
type LockFile struct {
	Note      string
	Elsewhere bool      // another host holds it, or may
	Modified  time.Time // from the disk; zero while it is held here, or if the format has no times
}

// LockFile shows a sharer its own note, and anyone else the first that there is.
// It tells editions of what it has seen.
func (s *Space) LockFile(name string, editions *fcntl.Editions, t caller.Thread) (LockFile, error) {
	s.locks.NoticeCloses(name)
	ours := s.grantsNamed(name)
	if len(ours) == 1 && ours[0].mode == Exclusive {
		editions.Look()(nil) // a holder's stat does not wait for the storage
		return LockFile{Note: ours[0].readNote()}, nil
	}
	status, _, err := s.inspectEdition(name, editions)
	if err != nil {
		return LockFile{}, err
	}
	others := otherHosts(status, ours)
	file := LockFile{Elsewhere: len(others)+len(status.Pins) > 0 || status.Problem != nil}
	if len(ours) == 0 {
		file.Modified = status.Modified
	}
	if g := covering(ours, t); g != nil {
		file.Note = g.readNote()
	}
	for i := 0; i < len(ours) && file.Note == ""; i++ {
		file.Note = ours[i].readNote()
	}
	for i := 0; i < len(others) && file.Note == ""; i++ {
		file.Note = others[i].Note
	}
	return file, nil
}

// SetModified shows a time to all hosts, unless the resource is held or the format has no times.
func (s *Space) SetModified(ctx context.Context, name string, at time.Time) error {
	s.locks.NoticeCloses(name)
	s.releases.settle(name)
	if len(s.grantsNamed(name)) > 0 {
		return nil
	}
	r, err := s.Find(name)
	if err == nil {
		err = s.withSession(ctx, func(ctx context.Context, session *session) error { return session.host.Touch(ctx, r, at) })
	}
	if IsHeld(err) || errors.Is(err, lease.ErrUnsupported) || errors.Is(err, lease.ErrNotFound) {
		return nil
	}
	return err
}

// Note is a holder's note, for writing. The zero value is nobody's.
type Note struct{ grant *grant }

// Note returns that of the file's own lease.
func (f *File) Note() Note {
	if h := f.holding.Load(); h != nil {
		return Note{h.grant}
	}
	return Note{}
}

// NoteFor returns the note that a thread may change in .flock: that of its
// descriptor, which may be nil, or else that of a lease under which it works.
func (s *Space) NoteFor(name string, f *File, t caller.Thread) Note {
	if f != nil && f.Note() != (Note{}) {
		return f.Note()
	}
	s.locks.NoticeCloses(name)
	return Note{covering(s.grantsNamed(name), t)}
}
