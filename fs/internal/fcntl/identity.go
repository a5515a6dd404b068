package fcntl

import (
	"maps"
	"slices"

	"github.com/leasefs/leasefs/fs/internal/proc"
)

// identity tells apart the files that a program may see under one name, which all have one inode here.
type identity struct {
	removals uint64
	edition  numbered
	// order is for the main tree, where an open does not look at the lease. A removal may have come between any two.
	order uint64
	apart *File // if it may be of any of them, as when it was opened through /proc
}

// reaches reports whether a call on one file acts on the locks of another. In the main tree a later open's
// does: if the two differ, the other has been removed, and a lock on such a file keeps nobody from the name.
func (id identity) reaches(other identity) bool {
	return id.apart == other.apart && id.looksLike(other) && id.order >= other.order
}

func (id identity) looksLike(other identity) bool {
	return id.removals == other.removals && id.edition == other.edition
}

// mayBe reports whether a program could take the two for one file.
func (id identity) mayBe(other identity) bool {
	return id.apart != nil || other.apart != nil || id.looksLike(other) || id.mayHaveBecome(other) || other.mayHaveBecome(id)
}

// mayHaveBecome is for a file that was opened after a holder's rm. The release deletes its resource too, and a lock makes another.
func (id identity) mayHaveBecome(other identity) bool {
	return id.edition.Remade != 0 && id.edition.Life < other.edition.Life
}

// fileLocks is what an owner has locked of one file.
type fileLocks struct {
	ranges ranges // never none
	// What shows a close by the process, as of its latest lock. An earlier close must not
	// count: it may have gone unseen, and the process has been told since that it holds.
	kept    *proc.Kept
	closers []*File // its lock came through the first, and it has opened the others since
}

// locked needs the table's lock, as do the next two. It returns the ranges on all of the name's files.
func (o *owner) locked() (all ranges) {
	for _, l := range o.locks {
		all = append(all, l.ranges...)
	}
	return all
}

// without returns what an unlock through a description would leave, of its own file and of the others.
func (o *owner) without(f *File, r Range) (own, others ranges) {
	for id, l := range o.locks {
		switch {
		case id == f.identity:
			own = l.ranges.without(r)
		case f.identity.reaches(id):
			others = append(others, l.ranges.without(r)...)
		default:
			others = append(others, l.ranges...)
		}
	}
	return own, others
}

// drop is that unlock.
func (o *owner) drop(f *File, r Range) {
	maps.DeleteFunc(o.locks, func(id identity, l *fileLocks) bool {
		if f.identity.reaches(id) {
			l.ranges = l.ranges.without(r)
		}
		return len(l.ranges) == 0
	})
}

// identify is for a new description.
func (t *Table) identify(f *File, o Opening) identity {
	id, sure := identity{removals: o.Removals}, false
	if e := o.Edition; e != nil {
		id.edition, sure = e.numbered, e.Known && (e.changes == 0 && o.Removals == 0 || proc.OpensByName(o.By.TID, f.name))
	} else {
		t.mu.Lock()
		first := len(t.open[f.inode]) == 0
		t.opens++
		id.order = t.opens
		t.mu.Unlock()
		// The first reaches no later one, and an open that takes the lease has waited for every lock to end.
		sure = first || !o.Took && proc.OpensByName(o.By.TID, f.name)
	}
	// The kernel opens and closes a file by itself for some ioctls, with no flags.
	if !sure || o.Flags == 0 {
		id.apart = f
	}
	return id
}

// misses reports whether an unlock may be meant for a lock on which it would not act.
func (t *Table) misses(f *File, c Call, process proc.ID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	acting := t.find(f, c.Owner, process)
	for _, o := range t.byName[f.name] {
		if o.id != c.Owner || o.process.ID != process || o.inode != f.inode {
			continue
		}
		for id, l := range o.locks {
			if f.identity.mayBe(id) && (o != acting || !f.identity.reaches(id)) && !slices.Equal(l.ranges.without(c.Range), l.ranges) {
				return true
			}
		}
	}
	return false
}

func (t *Table) allReach(f *File) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !slices.ContainsFunc(t.open[f.inode], func(other *File) bool { return !other.identity.reaches(f.identity) })
}

// keep notes the descriptors whose close ends a lock through f. /proc does not tell which description each is of.
func (t *Table) keep(f *File, pid, tid int) *proc.Kept {
	all := t.allReach(f) // before and after, since other threads open and close
	kept := proc.Keep(pid, tid, f.name, t.device, f.inode)
	if !all || !t.allReach(f) {
		kept.OnlyInCall()
	}
	return kept
}
