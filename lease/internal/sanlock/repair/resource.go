package repair

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/diskset"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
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

const errLeaderFirst = refusal("first mend the resource's leader")

// repairLeader works the leader out from the dblocks. A ballot that ended before
// the damage is in them, and none can end while it lasts.
func (s *space) repairLeader(w writer, a *area, name string) (string, error) {
	l := ondisk.NewResourceLeader(a.geometry, s.name, name, a.hosts)
	// Zeros pass for a dblock that was never written, so damage that goes past the
	// leader may hide some. And sanlock does not always leave its lver in its own.
	erased := s.sanlock && (a.leader.Lver > a.HighestLver() || a.leader.Name != name && a.leader.Lockspace != s.name)
	// Its release zeroes it, and the damaged leader's own lver proves nothing.
	erased = erased || slices.ContainsFunc(a.Blocks, func(b ondisk.HostBlock) bool { return b.Released && b.Lver == 0 })
	if len(a.bad) > 0 || !ondisk.IsRequest(a.sector(ondisk.RequestSector)) || erased {
		return s.restart(a, l, true)
	}
	if b := a.Block(rindex.RestartHost); rindex.IsRestart(b) && b.Lver == a.HighestLver() {
		// The mark may have landed late, behind a host that has this as one of several disks.
		var err error
		if w, err = s.alone("a restart of this resource may be unfinished"); err != nil {
			return "", err
		}
	}
	if err := s.awaitGone("may hold this lease", a.owners()...); err != nil {
		return "", err
	}
	// The wait proves nothing about a ballot that ran during it.
	if now, err := s.readArea(a.place); err != nil {
		return "", err
	} else if now.flaw == nil || len(now.bad) > 0 || now.HighestLver() != a.HighestLver() || !slices.Equal(now.owners(), a.owners()) {
		return "", errChanged
	}
	switch {
	case a.finished(l):
		l.Lver = a.HighestLver()
	case s.sanlock || slices.ContainsFunc(a.Blocks, bySanlock):
		// sanlock zeroes the dblock of whichever host ID it has, so it could win that
		// lver again. It can also hold a lease that no dblock gives it.
		return s.restart(a, l, true)
	default:
		// The leader goes before that ballot, and the next host finishes it. Should a
		// late write repair the leader before ours lands, the ballot can still be won.
		l.Lver, l.WriteTimestamp = a.HighestLver()-1, 1
	}
	return fmt.Sprintf("wrote it free, at lver %d", l.Lver), w.writeLeader(a, l)
}

// restart frees a resource whose records no longer tell its holder or its last token.
//
// A free leader that is ahead on one of several disks would outrank every hold on
// the others. Unless it is marked as a member, only hosts know that there are others.
// So it gets a RestartBlock while no host is joined, and one that is given it as such
// a disk does not join.
func (s *space) restart(a *area, l ondisk.Leader, listed bool) (string, error) {
	if err := s.checkWhole(a); err != nil {
		return "", err
	}
	if !listed || a.Device != s.at.Device { // older releases read no other storage when they join
		return "", refusal(fmt.Sprintf("its last token may be lost, and this may be one disk of several; once no host holds the resource, "+
			"format all its disks with the product that made it, or with leasefs direct init -r. Its tokens, at %d or more, then start again from 1", a.lver()))
	}
	if s.HighestToken == nil {
		return "", refusal(fmt.Sprintf("its holder and its last token (%d or more) may be lost; unmount on every host, "+
			"and repair with --highest-token N, where N is at least the highest token that it has ever had", a.lver()))
	}
	floor := max(*s.HighestToken, a.lver())
	if floor >= math.MaxUint64-rindex.LverMargin {
		return "", refusal(fmt.Sprintf("no token can follow %d; use another name for it", floor))
	}
	w, err := s.alone("the records no longer tell who holds this lease")
	if err != nil {
		return "", err
	}
	// Should the write to its dblock land late, that host must not be back yet.
	if w.member, err = s.join(rindex.RestartHost, "only that host may write its dblock"); err != nil {
		return "", err
	}
	// A host may have used it since it was read, and left.
	if now, err := s.readArea(a.place); err != nil {
		return "", err
	} else if now.lver() > floor {
		return "", errChanged
	}
	l.Lver, l.Owner, l.Timestamp, l.Writer, l.WriteTimestamp = floor+rindex.LverMargin, ondisk.Owner{}, 0, ondisk.Owner{}, 0
	l.Flags &^= ondisk.FlagShortHold
	// The next repair of this leader goes by the dblocks.
	n, sector := ondisk.BlockSector(rindex.RestartHost), a.geometry.NewSector()
	rindex.RestartBlock(l.Lver).Encode(sector)
	if err := w.replace(a.sectorAt(n), a.sector(n), sector); err != nil {
		return "", err
	}
	return fmt.Sprintf("wrote the leader free, at lver %d", l.Lver), w.writeLeader(a, l)
}

// checkWhole refuses an area that is marked as one of several disks.
func (s *space) checkWhole(a *area) error {
	switch mark, err := (diskset.Disk{Device: a.Device, Offset: a.offset}).Mark(a.geometry, readTimeout); {
	case errors.Is(err, errs.ErrDamaged): // it may have been one
	case err != nil:
		return a.plus(a.geometry.MemberOffset()).wrap(err)
	case mark.Disks == 0:
		return nil
	}
	return refusal(fmt.Sprintf("its last token may be lost, and it is one of several disks; unmount on every host, "+
		"and format them all with one leasefs direct init -r. Its tokens, at %d or more, then start again from 1", a.lver()))
}

// repairBlock empties the dblock of a host that is gone. No other host's hold
// depends on it: each is in that host's own dblock, or in the leader.
func (s *space) repairBlock(w writer, a *area, host uint64, listed bool) (done string, err error) {
	if a.flaw != nil {
		return "", errLeaderFirst
	}
	if maySetBack(a.leader, host) {
		if done, err = s.restart(a, a.leader, listed); err != nil || host == rindex.RestartHost {
			return done, err
		}
		done += "; "
	}
	if w.member, err = s.join(host, "only that host may write this sector"); err != nil {
		return "", err
	}
	n := ondisk.BlockSector(host)
	now, err := s.readArea(a.place)
	if err != nil {
		return "", err
	}
	if now.flaw != nil || now.geometry != a.geometry || maySetBack(now.leader, host) {
		return "", errChanged
	}
	sector := a.geometry.NewSector()
	// It may have had the floor that a late leader write must not undo.
	floor := now.leader.Lver
	if now.leader.Held() && now.leader.Owner.Host != host {
		floor = max(floor, 1) - 1 // a floor says that its lver is finished
	}
	ondisk.Block{Lver: floor}.Encode(sector)
	if err = w.replace(a.sectorAt(n), a.sector(n), sector); errors.Is(err, errChanged) && done != "" {
		return done + "the dblock had changed", nil
	}
	return done + fmt.Sprintf("joined as host %d, and emptied it", host), err
}
