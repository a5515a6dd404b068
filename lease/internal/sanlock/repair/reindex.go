package repair

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// catalog is one comparison of the index with its areas.
type catalog struct {
	*space
	*rindex.Offline
	header []byte
	ledger ondisk.Ledger
	names  map[string][]int // the entries with each

	faults  []fault
	lvers   map[int]uint64 // of the entries whose resource is sound
	highest uint64         // lver of any area
	deleted uint64         // the highest lver of a cleared area
	used    int            // entries below this one may have had a resource
	unsure  bool           // damage may hide a higher lver
}

func (c *catalog) areaOf(entry int) place { return place{c.index.Volume, c.AreaOf(entry)} }

// editor changes the index through w.
func (c *catalog) editor(w writer) rindex.Writer {
	return rindex.Writer{Layout: c.Layout, Store: func(at int64, change func([]byte) error) error {
		size := c.geometry.Sectors(1)
		old, err := c.read(c.index.plus(at), size)
		if err != nil {
			return err
		}
		sector := slices.Clone(old)
		if err := change(sector); err != nil || bytes.Equal(sector, old) {
			return err
		}
		if w.announce != nil {
			if err := w.announce(int(max(0, at-size) / ondisk.EntrySize)); err != nil {
				return err
			}
		}
		return w.replace(c.index.plus(at), old, sector)
	}}
}

// repairHeader sees to the ledger first: a sound header lets hosts create again,
// and without a ledger they overlook what was deleted from areas now in use.
func (c *catalog) repairHeader(w writer) (string, error) {
	if _, found := ondisk.DecodeLedger(c.header); !found && ledgerLost(c.header) && !ondisk.LedgerIsNewer(c.header) && (c.highest > 0 || c.unsure) {
		if err := c.raiseLedger(w, c.deleted); err != nil {
			return "", err
		}
	}
	return "wrote it from the lockspace's settings", c.editor(w).SetHeader(ondisk.NewIndexHeader(c.geometry, c.name, c.Offset))
}

// ledgerLost reports whether a header's sector with no sound ledger may have had one.
func ledgerLost(sector []byte) bool {
	return ondisk.Blank(sector[:ondisk.LedgerAt]) || ondisk.LedgerDamaged(sector)
}

// setEntry gives an entry a name, or with none frees it.
func (c *catalog) setEntry(w writer, i int, name string) error {
	var e ondisk.Entry
	if name != "" {
		e = c.Named(i, name)
	}
	err := c.editor(w).SetEntry(i, e, func(old ondisk.Entry) error {
		if old != c.Entry(i) {
			return errChanged
		}
		return nil
	})
	if err == nil && name != "" && !slices.Contains(c.names[name], i) {
		c.names[name] = append(c.names[name], i)
	}
	return err
}

// raiseLedger makes new resources start above lver. Without a sound ledger, the
// areas bound what it had: each new resource starts above the last in its area.
func (c *catalog) raiseLedger(w writer, lver uint64) error {
	if ondisk.LedgerIsNewer(c.header) {
		return refusal("the ledger would have to be written, and its version is unknown")
	}
	return c.editor(w).RaiseLedger(func(sector []byte) (ondisk.Ledger, error) {
		ledger, found := ondisk.DecodeLedger(sector)
		if !found {
			ledger.Lver = c.highest
		}
		if !found && c.unsure && ledgerLost(sector) {
			if c.HighestToken == nil {
				return ledger, refusal("a damaged area may hide the last token of a deleted resource; mend that first, " +
					"or repair with --highest-token N, where N is at least the highest token that any resource has had")
			}
			ledger.Lver = max(ledger.Lver, *c.HighestToken)
		}
		ledger.Lver, ledger.Used = max(ledger.Lver, lver), max(ledger.Used, uint32(c.used))
		return ledger, nil
	})
}

// reconcile settles an entry that disagrees with its area. No ballot can begin
// there: one needs the entry and the leader to have the same name.
func (c *catalog) reconcile(w writer, i int) (string, error) {
	a, err := c.readArea(c.areaOf(i))
	if err != nil {
		return "", err
	}
	name, listed := a.leader.Name, c.Entry(i) != ondisk.Entry{}
	if a.flaw == nil && a.leader.Lockspace != c.name {
		return "", refusal("its holder and its tokens are no longer on record; unmount on every host, and free the entry with leasefs direct update -z 1")
	}
	for _, other := range c.unlisted {
		if a.flaw == nil && !a.cleared() && other.Name == name && !c.indexCovers(placeOf(other)) {
			return "", refusal(sameName(placeOf(other)) + "; " + stepsTwins)
		}
	}
	// At or below the ledger, its name may have been deleted with higher tokens.
	floor := max(c.ledger.Lver, c.deleted)
	if a.flaw != nil || a.cleared() || name == "" || len(c.names[name]) > 0 || floor > 0 && a.lver() <= floor {
		return c.remove(w, i, a)
	}
	if listed {
		// The name that goes may be the one that it was granted under.
		if err := c.retire(w, a); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("listed %q there", name), c.setEntry(w, i, name)
}

// retire sees to it that a name can be made again elsewhere: nobody holds the
// area, and new tokens will be above its own.
func (c *catalog) retire(w writer, a *area) error {
	holders := a.holders()
	for _, host := range a.bad {
		slot, err := c.hosts.Host(host, readTimeout)
		if err != nil {
			return err
		}
		holders = append(holders, ondisk.Owner{Host: host, Generation: max(slot.Slot.Owner.Generation, c.generations[host])})
	}
	if err := c.awaitGone("may hold the lease in this entry's area", holders...); err != nil {
		return err
	}
	lver := a.lver()
	if slices.ContainsFunc(a.bad, func(h uint64) bool { return a.flaw != nil || maySetBack(a.leader, h) }) {
		if c.HighestToken == nil {
			return refusal("the last token of this entry's resource is lost; repair with --highest-token N, where N is at least the highest that it has had")
		}
		lver = max(lver, *c.HighestToken)
	}
	if lver == 0 {
		return nil
	}
	return c.raiseLedger(w, lver)
}

// remove deletes as a host does: the ledger, the entry, and then the leader.
func (c *catalog) remove(w writer, i int, a *area) (string, error) {
	if err := c.retire(w, a); err != nil {
		return "", err
	}
	if err := c.setEntry(w, i, ""); err != nil || a.flaw != nil || a.cleared() {
		return "freed the entry", err
	}
	l := a.leader
	l.Magic, l.Lver, l.Timestamp = ondisk.ClearedMagic, a.lver(), 0
	return fmt.Sprintf("deleted this copy of %q; new resources start above its lver of %d", l.Name, l.Lver), w.writeLeader(a, l)
}
