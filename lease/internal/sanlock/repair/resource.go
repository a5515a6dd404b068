package repair

import (
	"fmt"
	"maps"
	"math"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// surveyUnlisted checks the resources that no index vouches for.
func (s *space) surveyUnlisted() (faults []fault, err error) {
	first := maps.Clone(s.listed)
	for _, found := range s.unlisted {
		at, name := placeOf(found), found.Name
		if s.indexCovers(at) {
			continue
		}
		a, err := s.readArea(at)
		if err != nil {
			return nil, err
		}
		if a.cleared() || ondisk.Blank(a.sector(0)) && !a.short {
			continue // deleted since the scan
		}
		s.resources++
		faults = append(faults, s.resourceFaults(a, name, false)...)
		if other, twice := first[name]; twice && a.flaw == nil && a.leader.Name == name {
			faults = append(faults, s.manual(at, record("area", name), sameName(other), stepsTwins))
		} else if a.flaw == nil {
			first[name] = at
		}
	}
	return faults, nil
}

func record(part, resource string) string { return fmt.Sprintf("%s of resource %q", part, resource) }

// resourceFaults judges the records of an area. listed says that an index gives its name.
func (s *space) resourceFaults(a *area, name string, listed bool) (faults []fault) {
	add := func(sector int, part, problem string, repair func(writer, *area) (string, error)) {
		f, at, seen := s.fault(a.sectorAt(sector), record(part, name), problem), a.place, string(a.sector(sector))
		f.evidence = seen
		f.repair = func(w writer) (string, error) {
			// Earlier repairs, and the waits for them, have passed since the survey.
			a, err := s.readArea(at)
			if err != nil {
				return "", err
			}
			if a.short || a.geometry.Sectors(sector) >= int64(len(a.head)) || string(a.sector(sector)) != seen {
				return "", errChanged
			}
			return repair(w, a)
		}
		faults = append(faults, f)
	}
	switch {
	case a.unsupported():
		return []fault{s.manual(a.place, record("leader", name), a.flaw.Error(), stepsNewer)}
	case a.short:
		return []fault{s.manual(a.place, record("area", name), "it reaches past the end of the storage", stepsShort)}
	case a.flaw != nil && !listed:
		return []fault{s.manual(a.place, record("leader", name), a.flaw.Error(), fmt.Sprintf("no index vouches for its name, and it may be one disk of several; "+
			"once no host holds it, format it with the product that made it, or with leasefs direct init -r LOCKSPACE:NAME:PATH:%d. Its tokens, at %d or more, then start again from 1", a.offset, a.lver()))}
	case a.lver() == math.MaxUint64:
		return []fault{s.manual(a.place, record("area", name), "its lver cannot rise any further", "use another name for it")}
	case a.flaw != nil:
		add(0, "leader", a.flaw.Error(), func(w writer, a *area) (string, error) { return s.repairLeader(w, a, name) })
	}
	for _, host := range a.bad {
		add(ondisk.BlockSector(host), fmt.Sprint("dblock ", host), "damaged: it fails its checksum, or names a host that cannot be",
			func(w writer, a *area) (string, error) { return s.repairBlock(w, a, host, listed) })
	}
	known := a.geometry.NewSector()
	ondisk.Request{}.Encode(known)
	switch request := a.sector(ondisk.RequestSector); {
	case ondisk.IsRequest(request):
	case ondisk.Magic(request) == ondisk.Magic(known):
		faults = append(faults, s.manual(a.sectorAt(ondisk.RequestSector), record("request record", name), "unsupported: its version is unknown", stepsNewer))
	default:
		add(ondisk.RequestSector, "request record", "damaged: it has the wrong magic", func(w writer, a *area) (string, error) {
			if a.flaw != nil {
				return "", errLeaderFirst // this is what shows how far the damage goes
			}
			return "wrote an empty one", w.replace(a.sectorAt(ondisk.RequestSector), a.sector(ondisk.RequestSector), known)
		})
	}
	return faults
}
