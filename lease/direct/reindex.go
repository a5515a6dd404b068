package direct

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// sanlockEntries is the size of an index that sanlock formats.
const sanlockEntries = 4096

func (c *call) update() error {
	name, offset, entryErr := parseEntry(c.values["-e"])
	wipe, wipeErr := c.number("-z", 1)
	if err := cmp.Or(entryErr, wipeErr); err != nil {
		return err
	}
	x, err := c.openIndex(blockio.ReadWrite)
	if err != nil {
		return err
	}
	if offset == 0 || name == "" && wipe == 0 {
		return fmt.Errorf("%w: give -e name:offset, or -e :offset -z 1", errs.ErrInvalid)
	}
	i, err := x.at(offset)
	if err != nil {
		return err
	}
	var e ondisk.Entry
	if has := x.Entry(i).Name; wipe == 1 && name != "" && has != "" && has != name {
		return wrongName(offset, has, name)
	} else if wipe == 0 {
		if other, found := x.named(name); found && has != name {
			return codedf(codeExists, "the index has %q already, at offset %d", name, x.AreaOf(other))
		}
		e = x.Named(i, name)
	}
	if err := cmp.Or(x.checkNotChanging(), x.rename(i, e)); err != nil {
		return err
	}
	return x.Save()
}

func (c *call) rebuild() error {
	x, err := c.openIndex(blockio.ReadWrite)
	if err != nil {
		return err
	}
	if err := x.checkNotChanging(); err != nil {
		return err
	}
	found := make([]ondisk.Entry, x.Entries)
	err = x.Leaders(func(i int, l ondisk.Leader) {
		if l.Magic == ondisk.ResourceMagic {
			found[i] = x.Named(i, l.Name)
		}
	})
	if err == nil {
		err = c.settleTwins(x, found)
	}
	for i := 0; err == nil && i < x.Entries; i++ {
		err = x.rename(i, found[i])
	}
	if err != nil {
		return err
	}
	return x.Save()
}

// settleTwins leaves one area to each name: the one that hosts have been using.
// A deletion that was cut short leaves a leader behind, which must not displace it.
func (c *call) settleTwins(x *index, found []ondisk.Entry) error {
	listed := map[string]int{}
	for i := x.Entries - 1; i >= 0; i-- {
		if name := x.Entry(i).Name; name == found[i].Name {
			listed[name] = i
		}
	}
	first := map[string]int{}
	for i, e := range found {
		if e.Name == "" {
			continue
		}
		if kept, ok := listed[e.Name]; ok && kept != i {
			c.say("left out %q at offset %d: the index has it at %d", e.Name, x.AreaOf(i), x.AreaOf(kept))
			found[i] = ondisk.Entry{}
		} else if twin, ok := first[e.Name]; ok {
			return codedf(codeExists, "the areas at offsets %d and %d are both named %q; choose one with update, or clear one with init -z 1",
				x.AreaOf(twin), x.AreaOf(i), e.Name)
		} else {
			first[e.Name] = i
		}
	}
	return nil
}

func (c *call) format() error {
	g, err := c.geometry()
	if err != nil {
		return err
	}
	lockspace, d, err := c.openIndexDisk(blockio.ReadWrite)
	switch {
	case err != nil:
		return err
	case lockspace == "":
		return errEmptyName
	case len(lockspace) > ondisk.MaxShortName:
		return fmt.Errorf("%w: name %q is %d bytes; with an index the limit is %d", errs.ErrTooLong, lockspace, len(lockspace), ondisk.MaxShortName)
	}
	if g, err = prepare(g, 2, d); err != nil {
		return err
	}
	if err := c.emptyOldIndex(d, lockspace); err != nil {
		return err
	}
	x, err := c.loadIndex(d, g, lockspace, 0)
	if err != nil {
		return err
	}
	return x.format()
}

// emptyOldIndex drops the names of the index that is there, if there is one.
func (c *call) emptyOldIndex(d disk, lockspace string) error {
	g, entries, err := readHeader(d, lockspace)
	if _, badHeader := errors.AsType[coded](err); badHeader || errors.Is(err, blockio.ErrPastEnd) {
		return nil
	} else if err != nil {
		return err
	}
	x, err := c.loadIndex(d, g, lockspace, entries)
	if err == nil {
		err = x.checkNotChanging()
	}
	for i := 0; err == nil && i < entries; i++ {
		err = x.rename(i, ondisk.Entry{})
	}
	if err != nil {
		return err
	}
	return x.Save()
}

// format sizes the index as "leasefs init" did if the lockspace is leasefs's, so
// that a rebuild finds every resource again.
func (x *index) format() error {
	g := x.Geometry
	header, numHosts := ondisk.NewIndexHeader(g, x.Lockspace, x.Offset), 0
	header.MaxResources = sanlockEntries
	if x.ls != nil && x.ls.Offset == 0 && x.Offset == g.Align {
		settings, _, err := slots.Area{Device: x.Device, Geometry: g}.ReadSettings(ioTimeout)
		if err != nil {
			return err
		}
		if settings.Hosts != 0 {
			header.MaxResources, numHosts = uint32(g.MaxResources()), int(settings.Hosts)
		}
	}
	if err := cmp.Or(x.Reset(header), x.FormatLease(numHosts)); err != nil {
		return err
	}
	return x.Save()
}
