package repair

import (
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

func (s *space) surveyIndex() ([]fault, error) {
	if s.entries, s.listed = 0, map[string]place{}; s.index == nil {
		return nil, nil
	}
	c := &catalog{space: s, names: map[string][]int{}, lvers: map[int]uint64{}}
	if usable, err := c.load(); !usable {
		return c.faults, err
	}
	lease, err := s.readArea(place{s.index.Volume, c.Lease().Offset})
	if err != nil {
		return nil, err
	}
	if wrong := lease.leader.CheckResource(s.name, ondisk.IndexLeaseName); lease.flaw == nil && wrong != nil {
		c.faults = append(c.faults, s.manual(lease.place, "lease of the index", wrong.Error(), fmt.Sprintf(
			"unmount on every host, and format it with leasefs direct init -r LOCKSPACE:%s:PATH:%d", ondisk.IndexLeaseName, lease.offset)))
	} else {
		c.faults = append(c.faults, s.resourceFaults(lease, ondisk.IndexLeaseName, true)...)
	}
	for i, ended := 0, false; i < c.Entries; i++ {
		if ended && c.Entry(i) == (ondisk.Entry{}) {
			continue
		}
		a, err := s.readLeader(c.areaOf(i))
		if err != nil {
			return nil, err
		}
		ended = a.short
		if err := c.compare(i, a); err != nil {
			return nil, err
		}
	}
	c.findTwins()
	c.checkLedger()
	return c.faults, nil
}

// load reads the index, and reports whether its entries can be believed.
func (c *catalog) load() (usable bool, err error) {
	g, at := c.geometry, *c.index
	if c.header, err = c.read(at, g.Sectors(1)); errors.Is(err, blockio.ErrPastEnd) {
		c.faults = append(c.faults, c.manual(at, "index", "it is past the end of the storage", stepsShort))
		return false, nil
	} else if err != nil {
		return false, err
	}
	entries, flaw := rindex.DecodeHeader(c.header).Check(g, c.name, at.offset)
	if flaw != nil {
		f := c.fault(at, "header of the index", flaw.Error())
		switch {
		case errors.Is(flaw, errs.ErrUnsupported):
			f.Steps = stepsNewer
		case !c.ours():
			f.Steps = "stop every host, and make it again with leasefs direct rebuild, or with the product that made it"
		default:
			f.cover, f.repair, entries = indexLease, c.repairHeader, g.MaxResources()
		}
		if c.faults = append(c.faults, f); f.repair == nil {
			return false, nil
		}
	}
	if c.Offline, err = rindex.LoadOffline(c.layout().Storage, at.offset, entries); err != nil {
		return false, fmt.Errorf("%s: the index: %w", at.Path, err)
	}
	c.entries = entries
	c.ledger, _ = ondisk.DecodeLedger(c.header)
	for i := range entries {
		if name := c.Entry(i).Name; name != "" {
			c.names[name] = append(c.names[name], i)
		}
	}
	return true, nil
}

// compare judges an entry and its area, of which the leader has been read.
func (c *catalog) compare(i int, a *area) error {
	e, l := c.Entry(i), a.leader
	free, local := e == ondisk.Entry{}, a.flaw == nil && l.Lockspace == c.name
	if free && !local {
		// Damage to an area that is not in use matters only to the ledger.
		if i < int(c.ledger.Used) || l.Lockspace == c.name {
			c.unsure = c.unsure || !ondisk.Blank(a.sector(0))
		}
		return nil
	}
	if err := c.readBlocks(a); err != nil {
		return err
	}
	placed := e.Offset == uint64(a.offset)
	c.highest, c.used, c.unsure = max(c.highest, a.lver()), i+1, c.unsure || a.flaw != nil && placed
	switch {
	case free && a.cleared():
		c.deleted = max(c.deleted, l.Lver)
	case free:
		c.disagree(i, a, fmt.Sprintf("it is free, but its area has resource %q", l.Name))
	case local && !a.cleared() && (l.Name == e.Name || e.Name != "" && a.Stray(l)), a.flaw != nil && placed && e.Name != "", a.unsupported():
		c.resources++
		c.listed[e.Name] = a.place
		faults := c.resourceFaults(a, e.Name, true)
		for j := range faults {
			faults[j].passing = true // the area may have been formatted since the index was read
		}
		if c.faults = append(c.faults, faults...); len(faults) == 0 {
			c.lvers[i] = a.lver()
		}
		if !placed && !a.unsupported() {
			c.entryFault(i, fmt.Sprintf("it gives offset %d for %q, which is at %d", e.Offset, e.Name, a.offset), "",
				func(w writer) (string, error) { return "wrote the right offset", c.setEntry(w, i, e.Name) })
		}
	case a.flaw != nil:
		c.disagree(i, a, fmt.Sprintf("it has name %q and offset %d, but no resource is at %d", e.Name, e.Offset, a.offset))
	case a.cleared():
		c.disagree(i, a, fmt.Sprintf("it lists %q, but its area was cleared", e.Name))
	default:
		c.disagree(i, a, fmt.Sprintf("it lists %q, but its area has %q of lockspace %q", e.Name, l.Name, l.Lockspace))
	}
	return nil
}

func (c *catalog) entryFault(i int, problem, evidence string, repair func(writer) (string, error)) *fault {
	f := c.fault(c.index.plus(c.geometry.Sectors(1)+int64(i)*ondisk.EntrySize), fmt.Sprintf("entry %d of the index", i), problem)
	f.evidence, f.passing, f.cover, f.repair = evidence, true, indexLease, repair
	c.faults = append(c.faults, f)
	return &c.faults[len(c.faults)-1]
}

func (c *catalog) disagree(i int, a *area, problem string) {
	c.entryFault(i, problem, fmt.Sprint(a.lver()), func(w writer) (string, error) { return c.reconcile(w, i) })
}

// findTwins keeps, of the resources with one name, the one whose tokens are highest.
func (c *catalog) findTwins() {
	for i := range c.used {
		twins := c.names[c.Entry(i).Name]
		if len(twins) < 2 || slices.ContainsFunc(twins, func(j int) bool { _, sound := c.lvers[j]; return !sound }) {
			continue
		}
		kept := twins[0]
		for _, j := range twins {
			if c.lvers[j] > c.lvers[kept] {
				kept = j
			}
		}
		if i != kept {
			// A host that has seen only one of them can still lock it.
			c.entryFault(i, fmt.Sprintf("it lists %q, as entry %d does", c.Entry(i).Name, kept), "", func(w writer) (string, error) {
				a, err := c.readArea(c.areaOf(i))
				if err != nil {
					return "", err
				}
				return c.remove(w, i, a)
			}).cover = nobodyThere
		}
	}
}

func (c *catalog) checkLedger() {
	_, found := ondisk.DecodeLedger(c.header)
	f := c.fault(c.index.plus(ondisk.LedgerAt), "ledger of the index", "damaged: it fails its checksum")
	switch {
	case ondisk.LedgerIsNewer(c.header):
		f.Problem, f.Steps = "unsupported: its version is unknown", stepsNewer
	case found && c.ledger.Lver < c.deleted:
		f.Problem = fmt.Sprintf("it has lver %d, but a deleted resource reached %d", c.ledger.Lver, c.deleted)
		fallthrough
	case ondisk.LedgerDamaged(c.header):
		f.passing, f.cover = true, indexLease
		f.repair = func(w writer) (string, error) { return "wrote it from the areas", c.raiseLedger(w, c.deleted) }
	default:
		return
	}
	c.faults = append(c.faults, f)
}
