package direct

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// index is what -x names.
type index struct {
	*rindex.Offline
	ls    *lockspace // nil if it was not found
	force bool
}

// openIndexDisk opens the place that -x names.
func (c *call) openIndexDisk(mode blockio.Mode) (lockspace string, d disk, err error) {
	if c.values["-x"] == "" {
		return "", d, codedf(codeNotFound, "give -x lockspace:path:offset")
	}
	lockspace, place, err := parseIndex(c.values["-x"])
	if err != nil {
		return "", d, err
	}
	d = c.open(place, mode)
	return lockspace, d, d.err
}

// openIndex reads the index that -x names, whose header gives the geometry.
func (c *call) openIndex(mode blockio.Mode) (*index, error) {
	lockspace, d, err := c.openIndexDisk(mode)
	if err != nil {
		return nil, err
	}
	g, entries, err := readHeader(d, lockspace)
	if err != nil {
		return nil, err
	}
	return c.loadIndex(d, g, lockspace, entries)
}

func readHeader(d disk, lockspace string) (g ondisk.Geometry, entries int, err error) {
	sector, err := readRecord(d.file, d.Offset)
	if err != nil {
		return g, 0, err
	}
	h := ondisk.DecodeIndexHeader(sector)
	g, geometryErr := h.Geometry()
	entries, err = h.Check(g, lockspace, d.Offset)
	switch {
	case h.Magic != ondisk.IndexMagic:
		err = coded{codeIndexMagic, err}
	case errors.Is(err, errs.ErrUnsupported):
		err = coded{codeIndexVersion, err}
	case h.Lockspace != lockspace:
		err = coded{codeIndexLockspace, err}
	case err != nil:
		err = coded{codeIndexOffset, err}
	case geometryErr != nil:
		err = codedf(codeInvalid, "the index is %w", geometryErr)
	}
	return g, entries, err
}

func (c *call) loadIndex(d disk, g ondisk.Geometry, lockspace string, entries int) (*index, error) {
	offline, err := rindex.LoadOffline(rindex.Storage{Device: d.file, Geometry: g, Lockspace: lockspace, Timeout: ioTimeout}, d.Offset, entries)
	if err != nil {
		return nil, err
	}
	ls, err := c.findLockspace(lockspace, d)
	return &index{offline, ls, c.force}, err
}

// find returns the first entry that matches.
func (x *index) find(matches func(ondisk.Entry) bool) (int, bool) {
	for i := range x.Entries {
		if matches(x.Entry(i)) {
			return i, true
		}
	}
	return 0, false
}

func (x *index) named(name string) (int, bool) {
	return x.find(func(e ondisk.Entry) bool { return e.Name == name })
}

func (x *index) at(offset int64) (int, error) {
	i := x.EntryOf(offset)
	if !x.Covers(offset) || x.AreaOf(i) != offset {
		return 0, codedf(codeIndexOffset, "no entry is for offset %d; they are for %d to %d, in steps of %d",
			offset, x.AreaOf(0), x.AreaOf(x.Entries-1), x.Geometry.Align)
	}
	return i, nil
}

func wrongName(offset int64, has, want string) error {
	return codedf(codeIndexName, "the entry for offset %d has the name %q, not %q", offset, has, want)
}

// checkIdle refuses while the resource at an offset may be held. Where the
// lockspace was not found there is no telling, and it passes as in sanlock.
func (x *index) checkIdle(name string, offset int64) (rindex.Use, error) {
	use, err := rindex.ReadUse(x.Storage, offset)
	if err != nil || x.force || x.ls == nil {
		return use, err
	}
	for _, owner := range use.Holders() {
		if err := x.ls.checkGone(owner); err != nil {
			return use, codedf(codeBusy, "%q is held by %s, and %v; use --force if nothing uses the lease", name, describeOwner(owner), err)
		}
	}
	return use, nil
}

func (x *index) checkNotChanging() error {
	_, err := x.checkIdle(ondisk.IndexLeaseName, x.Lease().Offset)
	return err
}

// rename gives an entry another name, or none. The old name can then be created
// again, so it must have no holder, and the ledger must have its last token.
func (x *index) rename(i int, e ondisk.Entry) error {
	if old := x.Entry(i).Name; old != "" && old != e.Name {
		use, err := x.checkIdle(old, x.AreaOf(i))
		if err != nil {
			return err
		}
		x.Drop(i, use.Lver)
	}
	return x.Set(i, e)
}

func (c *call) lookup() error {
	name, offset, err := parseEntry(c.values["-e"])
	if err != nil {
		return err
	}
	x, err := c.openIndex(blockio.ReadOnly)
	if err != nil {
		return err
	}
	i, err := x.lookup(name, offset)
	if err == nil {
		fmt.Fprintf(&c.result, "name %s offset %d\n", cmp.Or(ondisk.Printable(x.Entry(i).Name), "-"), x.AreaOf(i))
	}
	return err
}

// lookup finds the entry with that name, offset or both. With neither, it finds a free one.
func (x *index) lookup(name string, offset int64) (int, error) {
	switch {
	case offset != 0:
		i, err := x.at(offset)
		if err == nil && name != "" && x.Entry(i).Name != name {
			err = wrongName(offset, x.Entry(i).Name, name)
		}
		return i, err
	case name != "":
		if i, found := x.named(name); found {
			return i, nil
		}
		return 0, codedf(codeNotFound, "the index has no entry named %q", name)
	}
	if i, found := x.find(func(e ondisk.Entry) bool { return e == ondisk.Entry{} }); found {
		return i, nil
	}
	return 0, codedf(codeNotFound, "all %d entries of the index are in use", x.Entries)
}
