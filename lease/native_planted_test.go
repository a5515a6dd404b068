//go:build !race

package lease

import (
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

// nativeBug breaks one rule of docs/internals/native.md.
type nativeBug struct {
	name    string
	catcher catcher
	edits   []edit
}

type catcher interface {
	wantCaught(t *testing.T, binary buggyBinary, bug string)
}

// stormsOf a scenario catch a bug.
type stormsOf scenario

func (s stormsOf) wantCaught(t *testing.T, binary buggyBinary, bug string) {
	// A thousand do. The rest are for when a change to the engine draws them all anew.
	const seeds = 10_000
	binary.wantCaughtByStorms(t, bug, seeds, "-format", Native, "-scenario", scenario(s).String())
}

// manyStormsOf is for a bug that takes hundreds of seeds, and so runs only with -deep.
type manyStormsOf scenario

func (s manyStormsOf) wantCaught(t *testing.T, binary buggyBinary, bug string) {
	if *deepSearch {
		stormsOf(s).wantCaught(t, binary, bug)
	}
}

// caughtBy is a story that catches a bug whose race is too narrow for storms.
type caughtBy func(*testing.T)

func (s caughtBy) name() string {
	return strings.TrimPrefix(filepath.Ext(runtime.FuncForPC(reflect.ValueOf(s).Pointer()).Name()), ".")
}

func (s caughtBy) wantCaught(t *testing.T, binary buggyBinary, bug string) {
	out, err := binary.run(bug, "-test.run", "^"+s.name()+"$")
	verdict := regexp.MustCompile(`seed \d+: (.*)`).FindStringSubmatch(out)
	if err == nil || verdict == nil {
		t.Errorf("%q was not caught by %s:\n%.2000s", bug, s.name(), out)
		return
	}
	fmt.Printf("%-48s %s\n", bug, verdict[1])
	if out, err := binary.run("", "-test.run", "^"+s.name()+"$"); err != nil {
		t.Errorf("%q: %s fails with no bug switched on too:\n%s", bug, s.name(), out)
	}
}

// edit replaces some source, as a bug does.
type edit struct{ file, old, new string }

func in(file, old, new string) []edit { return []edit{{"native/" + file, old, new}} }

// unless returns the edit that makes a condition false.
func unless(file, condition string) []edit { return in(file, condition, "(!BUG && "+condition+")") }

// or returns the edit that makes a condition true.
func or(file, condition string) []edit { return in(file, condition, "(BUG || "+condition+")") }

// skip returns the edit that has a call succeed without being made.
func skip(file, call string) []edit {
	return in(file, call, "func() error {\nif BUG {\nreturn nil\n}\nreturn "+call+"\n}()")
}

func both(a, b []edit) []edit { return append(a, b...) }

var nativeBugs = []nativeBug{
	// Steps.
	{"a minority is enough", stormsOf(anythingFails), []edit{{"quorum/quorum.go", "return 2*some > all", "return 2*some > all || BUG && some > 0"}}},
	{"a step outlasts its settings", caughtBy(TestNativeClaimDoesNotCountADiskThatWasReplacedMeanwhile), unless("store/set.go", "s.Config() != c")},
	{"two writes in flight to a sector", stormsOf(anythingFails), both(or("store/disk.go", "!d.Pending(off, int64(len(p)))"),
		[]edit{{"sim/device.go", "case d.Pending(off, int64(len(p))):", "case !BUG && d.Pending(off, int64(len(p))):"}})},
	{"a disk's steps are out of order", stormsOf(faultless), in("store/set.go", "	lane = s.share(lane)", "if BUG {\nlane = Unordered\n}\n	lane = s.share(lane)")},
	{"the lowest stamp counts", stormsOf(faultless), in("store/scan.go", "return y.Compare(x.Stamp)", "if BUG {\nx, y = y, x\n}\nreturn y.Compare(x.Stamp)")},
	{"a damaged block is skipped", caughtBy(TestNativeDamageDoesNotHideAClaim), or("store/scan.go", "d.set.PassesOver(errors.Join(flaws...))")},
	{"a scan does not read the label", manyStormsOf(minorityFails), skip("store/scan.go", "d.heads.do(d.set.Env, d.ReadHead)")},
	{"a heartbeat may go back", stormsOf(allRestored), unless("store/head.go", "beat.record.Compare(before[slot]) < 0")},
	{"a disk counts without our claim", caughtBy(TestNativeClaimCountsOnlyTheDisksThatTookIt), in("area/claim.go", "c.offset()); err != nil {", "c.offset()); err != nil && !BUG {")},

	// Joining and leaving.
	{"no knock", stormsOf(joinsFail), unless("member/join.go", "after != ours")},
	{"the door is not looked at", stormsOf(joinsFail), unless("member/join.go", "door != (layout.Door{Generation: generation, Open: true})")},
	{"the door is not shut", stormsOf(joinsFail), skip("member/join.go", "d.Put(m.Term, &layout.Door{Generation: generation}, s.DoorAt(slot))")},
	{"the knock does not wait for the door", caughtBy(TestNativeDoorThatOpensTwiceLetsOneHostIn), in("member/leave.go", "		if err := d.Put(gate, &layout.Door{", "if BUG {\n_ = d.Put(gate, &layout.Knock{Generation: o.Generation}, s.KnockAt(o.Slot))\nreturn d.Put(gate, &layout.Door{Generation: o.Generation, Open: true}, s.DoorAt(o.Slot))\n}\n		if err := d.Put(gate, &layout.Door{")},
	{"a knock of another generation will do", caughtBy(TestNativeDoorThatOpensTwiceLetsOneHostIn), unless("member/join.go", "before.Generation != generation")},
	{"a win on a replaced disk counts", caughtBy(TestNativeJoinerDoesNotCountADiskThatWasReplacedMeanwhile), unless("member/join.go", "!slices.Contains(c.Members, d)")},
	{"a joiner ignores the floor", caughtBy(TestNativeJoinerGivesUpASlotThatWasFreedMeanwhile), both(unless("member/join.go", "generation < c.Freed[slot].Floor"), unless("member/join.go", "m.Own.Generation < s.Config().Freed[m.Own.Slot].Floor"))},
	{"no look at the settings after the heartbeat", caughtBy(TestNativeJoinerLearnsOfAReplacementThatMissedIt), in("member/join.go", "if err := m.Renew(); err != nil {", "if err := m.Renew(); err != nil || BUG {")},
	{"a slot is left with a write in flight", stormsOf(joinsFail), or("member/leave.go", "m.Term.Settled()")},
	{"a slot opens under its last heartbeat", stormsOf(joinsFail), in("member/leave.go", "else if isWriting(", "else if !BUG && isWriting(")},
	{"a slot is opened again", stormsOf(joinsFail), in("member/leave.go", "		defer m.finish()\n", "defer func() {\nif !BUG {\nm.finish()\n}\n}()\n")},
	{"a live host's ID is taken", stormsOf(joinsFail), in("member/id.go", "if !slices.ContainsFunc(rivals,", "if BUG || !slices.ContainsFunc(rivals,")},

	// Time and death.
	{"a renewal counts from its end", stormsOf(faultless), in("member/member.go", "	m.Term.Renewed(began)", "if BUG {\nbegan = m.Set.Env.Now()\n}\n	m.Term.Renewed(began)")},
	{"a failed renewal counts", stormsOf(anythingFails), in("member/member.go", "	if err = cmp.Or(m.Check(), err); err != nil {", "	if err = cmp.Or(m.Check(), err); err != nil && !BUG {")},
	{"a term outlasts 8T", caughtBy(TestNativeLeaseEndsAfter8TWithoutARenewal), []edit{{"delta/term.go", "if t.ctx.Err() == nil && t.env.Now()", "if !BUG && t.ctx.Err() == nil && t.env.Now()"},
		{"delta/renew.go", "for t.Check() == nil {", "for !BUG && t.Check() == nil {"}}},
	{"takeover too early", stormsOf(anythingFails), []edit{{"delta/timeouts.go", "case silent > t.Dead():", "case silent > t.Dead() || BUG && silent > t.Kill():"}}},
	{"one disk's silence is enough", caughtBy(TestNativeHostIsNotDeadForSilenceOnAMinority), in("store/peers.go", "	return times[(len", "if BUG {\nreturn times[len(times)-1]\n}\n	return times[(len")},
	{"hosts are judged by the usual timeouts", manyStormsOf(anythingFails), in("store/peers.go", "		p.beat = *beat\n", "p.beat = *beat\nif BUG {\nusual := *beat\nusual.Timeouts, beat = s.Timeouts, &usual\n}\n")},
	{"orphans are not stopped", stormsOf(commitsFail), skip("member/origin.go", "j.StopOrphans(ctx)")},
	{"a clone's process is taken to have exited", stormsOf(cloned), unless("member/origin.go", "there.Boot != here.Boot || there.Namespace != here.Namespace")},
	{"a host ignores that it is listed", stormsOf(paused), unless("member/member.go", "m.Own.Generation <= gone")},

	// Freeing a slot.
	{"any machine frees a dead host's slot", stormsOf(anythingFails), in("member/origin.go", "	switch {\n", "	switch {\ncase BUG:\nreturn false\n")},
	{"a dead daemon's writes are not awaited", stormsOf(commitsFail), in("member/origin.go", "return !m.Runs(slot)", "return BUG || !m.Runs(slot)")},
	{"no wait after a reboot", caughtBy(TestNativeSlotIsFreedOnlyWellAfterAReboot), in("member/origin.go", "return !waited", "return !waited && !BUG")},
	{"a slot is freed after an opening has begun", caughtBy(TestNativeMachineDoesNotFreeASlotThatItHadBegunToOpen), in("tidy.go", "p.State != layout.Left && p.Generation >= freed.Floor", "(BUG || p.State != layout.Left && p.Generation >= freed.Floor)")},
	{"forget does not watch", caughtBy(TestNativeForgetSparesALiveHost), in("forget.go", "	first, longest :=", "if BUG {\nreturn slots, nil\n}\n	first, longest :=")},
	{"the floor is only one above", caughtBy(TestNativeOpeningThatLandsAfterForgetLetsNobodyIn), in("forget.go", "		if slot.Peer.Problem != nil {\n			freed", "if BUG {\nfreed.Floor--\n}\n		if slot.Peer.Problem != nil {\n			freed")},
	{"a slot is freed though its heartbeat changed", caughtBy(TestNativeForgetGivesUpIfAJoinerGetsIn), unless("forget.go", "now.Stamp != slot.Peer.Stamp")},
	{"forget ignores its nonce", caughtBy(TestNativeForgetGivesUpIfAJoinerGetsIn), unless("forget.go", "slot.stillShut != nil")},

	// Claims.
	{"a conflict in the second scan is ignored", stormsOf(faultless), unless("area/acquire.go", "len(c.conflicts(v, c.own.Mode)) > 0")},
	{"a higher ballot is ignored", manyStormsOf(faultless), unless("area/acquire.go", "b.Ballot >= c.own.Ballot")},
	{"sharers conflict with nobody", stormsOf(faultless), in("area/acquire.go", "b.Mode != layout.Unclaimed &&", "b.Mode != layout.Unclaimed && !(BUG && b.Mode == layout.Shared) &&")},
	{"no withdrawal", stormsOf(faultless), in("area/acquire.go", "		c.lower(before)", "if BUG {\nreturn err\n}\n		c.lower(before)")},
	{"a ballot is not above the life", manyStormsOf(faultless), in("area/acquire.go", "	if mode == layout.Exclusive {\n		//", "if BUG {\nballot = max(c.own.Ballot, v.Highest(func(b store.Block) uint64 { return b.Ballot }))\n}\n	if mode == layout.Exclusive {\n		//")},
	{"a ballot ignores the clock", stormsOf(allRestored), unless("area/acquire.go", "c.set.Env.Wall().UnixMicro() < sane")},
	{"a mad clock sets the ballot", stormsOf(faultless), in("area/acquire.go", "		const sane = 1 << 52\n", "sane := int64(1 << 52)\nif BUG {\nsane <<= 10\n}\n")},
	{"no check of the renewal before a grant", caughtBy(TestNativeClaimIsNotGrantedAfterItsHostWasTakenForDead), both(in("area/claim.go", "	return v, cmp.Or(c.member.Check(), err)", "if BUG {\nreturn v, err\n}\n	return v, cmp.Or(c.member.Check(), err)"),
		[]edit{{"grant/take.go", "	err := a.host.Check()\n	if err != nil {", "	err := error(nil)\nif !BUG {\nerr = a.host.Check()\n}\n	if err != nil {"}})},
	{"a death counts for a scan begun before it", caughtBy(TestNativeHolderThatGoesDuringAScanMayHaveCommitted), in("area/claim.go", "		err = c.take(v.View)\n", "if err = c.take(v.View); BUG {\nv.gone = c.set.Gone()\n}\n")},

	// Commits.
	{"no settling", stormsOf(commitsFail), in("area/acquire.go", "	if v.InDoubt() {", "	if v.InDoubt() && !BUG {")},
	{"a sharer does not settle", stormsOf(commitsFail), both(in("area/acquire.go", "w.Shared && !v.InDoubt()", "w.Shared && (BUG || !v.InDoubt())"),
		both(in("area/acquire.go", "return !v.InDoubt()", "return BUG || !v.InDoubt()"), in("area/acquire.go", "	if v.InDoubt() ", "if BUG && c.token == 0 {\n} else if v.InDoubt() ")))},
	{"the mark is not written first", manyStormsOf(commitsFail), in("area/commit.go", "	if err := c.write(); err != nil {\n		return err\n	} else if", "if !BUG {\nif err := c.write(); err != nil {\nreturn err\n}\n}\nif")},
	{"a mark at the record's ballot is no doubt", stormsOf(commitsFail), in("store/scan.go", "b.Mark >= top", "b.Mark >= top && !(BUG && b.Mark == top)")},
	{"a release drops an unfinished mark", caughtBy(TestNativeReleaseKeepsTheMarkOfAnUnfinishedCommit), or("area/claim.go", "c.own.Record.Version.Ballot == c.token && !c.unsure")},
	{"a dead generation's mark is not inherited", caughtBy(TestNativeSlotsNextOwnerKeepsTheMarkOfAnUnfinishedCommit), in("area/claim.go", "	case c.own.Stamp == layout.Stamp{}:\n", "	case c.own.Stamp == layout.Stamp{}:\nif BUG && seen.Generation != c.member.Own.Generation {\nseen.Mark = 0\n}\n")},
	{"a first write keeps nothing", stormsOf(joinsFail), in("area/claim.go", "		c.own.resume(seen)", "if BUG && seen.Generation != c.member.Own.Generation {\nseen = layout.Block{}\n}\n		c.own.resume(seen)")},
	{"data overwrites the record's buffer", manyStormsOf(commitsFail), in("area/commit.go", "	// This also puts", "if BUG {\nr.Buffer = last.Buffer\n}\n	// This also puts")},
	{"the record does not wait for its data", stormsOf(commitsFail), in("area/commit.go", "r.Buffer, data); err != nil {", "r.Buffer, data); err != nil && !BUG {")},
	{"no check of the renewal after a commit", caughtBy(TestNativeCommitFailsIfItsHostWasTakenForDead), skip("area/commit.go", "c.member.Check()")},
	{"data is taken without its checksum", stormsOf(commitsFail), unless("store/data.go", "layout.Sum(data[:want.Size]) != want.Sum")},

	// Seats, pins and runs.
	{"one seat too many", stormsOf(faultless), in("area/seats.go", "taken < limit:", "(taken < limit || BUG && taken == limit):")},
	{"seats are not counted once the claim has passed", stormsOf(faultless), in("area/acquire.go", "c.top.Record); conflict != nil || err != nil {", "c.top.Record); !BUG && conflict != nil || err != nil {")},
	{"our own seats are not counted", manyStormsOf(faultless), unless("area/seats.go", "len(c.own.seats) > 0")},
	{"a release does not show the seat", stormsOf(faultless), in("area/table.go", "	b.Trim()", "if BUG {\nb.Seats = 0\n}\n	b.Trim()")},
	{"a paused host commits", caughtBy(TestNativePinFailsIfItsHostWasPausedInIt), skip("area/commit.go", "c.set.Survey()")},
	{"pins are not counted", caughtBy(TestNativePinOutlastsItsHost), in("area/seats.go", "	for _, b := range c.seatedIn(v) {", "if BUG {\ntaken = 0\n}\n	for _, b := range c.seatedIn(v) {")},
	{"a run is not committed before its grant", caughtBy(TestNativeRunThatCrashesIsNotRepeatedInItsPeriod), skip("acquire.go", "held.BeginRun(o.OncePer, o.RetryFailed)")},

	// Names.
	{"create does not hold the parent", stormsOf(faultless), in("create.go", "		defer parent.release()\n", "defer parent.release()\nif BUG {\nparent.release()\n}\n")},
	{"delete does not end the life", stormsOf(faultless), skip("delete.go", "held.End()")},
	{"an ended life is granted", manyStormsOf(faultless), unless("area/acquire.go", "HasEnded(c.top.Record, c.Life)")},
	{"a later life is granted as an earlier", stormsOf(faultless), in("area/acquire.go", "(r.Life > life ||", "(!BUG && r.Life > life ||")},
	{"an end in doubt is believed", caughtBy(TestNativeDeletionThatOneHostHasSeenHoldsForAll), or("area/acquire.go", "r.Life > c.Life")},
	{"a removal's ballot is not above the area's", caughtBy(TestNativeTokensRiseWhenANameMovesToAnotherArea), in("delete.go", "	return h.withBucket(ctx, r.Name, highest", "if BUG {\nhighest = 0\n}\n	return h.withBucket(ctx, r.Name, highest")},
	{"rmdir does not look for children", stormsOf(faultless), skip("delete.go", "h.checkEmpty(ctx, name)")},
	{"rmdir does not settle buckets", caughtBy(TestNativeCreateThatLandsAfterRmdirLeavesNoChild), or("delete.go", "!v.InDoubt()")},
	{"a bucket that has changed is recalled", caughtBy(TestNativeLookUpOfAKnownNameIsOneReadYetSeesEachChange), or("catalogue.go", "v.Record().Sum == known.sum")},
	{"names are recalled for ever", caughtBy(TestNativeReaderSeesABadLabelInItsLookUpsWithinASecond), unless("catalogue.go", "!c.set.IsLatelySound()")},
	{"an entry is not confirmed", caughtBy(TestNativeNameThatIsHeldOutlastsUnfinishedSettling), or("catalogue.go", "!v.InDoubt()")},
	{"settling confirms an entry", caughtBy(TestNativeNameThatIsHeldOutlastsUnfinishedSettling), in("catalogue.go", "v.Record().Author {", "v.Record().Author || BUG && r.Life < v.Record().Version.Ballot {")},

	// Replacement and restores.
	{"the old disk is not removed first", manyStormsOf(replacementFails), in("replace.go", "	s.Disks[place].ID = 0\n", "if !BUG {\ns.Disks[place].ID = 0\n}\n")},
	{"replace does not wait for the hosts", stormsOf(replacementFails), in("replace.go", "	} else if err := r.awaitHosts(ctx, h); err != nil {", "	} else if BUG {\n} else if err := r.awaitHosts(ctx, h); err != nil {")},
	{"a new disk votes unfilled", stormsOf(replacementFails), skip("replace.go", "copyArea(set, v, f)")},
	{"a new disk has the old one's ID", stormsOf(replacementFails), both(in("replace.go", "	h := s.host\n", "	h, before := s.host, slices.Clone(s.Disks)\n"),
		in("replace.go", "	s.Disks[place] = layout", "if BUG && before[place].ID != 0 {\nlabel.ID = before[place].ID\n}\n	s.Disks[place] = layout"))},
	{"a new disk is cleared with zeros", caughtBy(TestNativeClearingThatLandsAfterAnotherReplaceHidesNoClaim), in("fill.go", "		f.write(sectors[first:last]", "if BUG {\nclear(sectors)\n}\n		f.write(sectors[first:last]")},
	{"heartbeats are not copied", caughtBy(TestNativeNewDiskHasWhatOnlyOneOtherHad), unless("replace.go", "p.Generation != 0")},
	{"a record's data is not copied", caughtBy(TestNativeNewDiskHasWhatOnlyOneOtherHad), in("replace.go", "			f.putData(", "if BUG {\ndata = nil\n}\n			f.putData(")},
	{"a mark's data is not copied", caughtBy(TestNativeNewDiskHasWhatOnlyOneOtherHad), in("replace.go", "			data, err := set.Buffer", "if BUG && want != b.Record.Data {\ncontinue\n}\n			data, err := set.Buffer")},
	{"one open copy opens the new door", caughtBy(TestNativeJoinerLearnsOfAReplacementThatMissedIt), in("replace.go", "		return store.Entrance{", "if BUG {\nopen = slices.ContainsFunc(doors.Copies, func(c store.Entrances) bool { return c.Slots[slot].OpenFor() == knock.Generation })\n}\n		return store.Entrance{")},
	{"hosts do not follow the settings", stormsOf(replacementFails), unless("store/set.go", "s.isBehind()")},
	{"a restored disk stays in the settings", caughtBy(TestNativeRestoredDiskIsOutForLaterHostsToo), or("tidy.go", "!errors.Is(d.Ruin(), errs.ErrWentBack)")},
	{"holders outlive a restore", caughtBy(TestNativeRestoreOfAllStopsHoldersAndPutsOffGrants), in("member/member.go", "err := m.Set.Ruin(); err != nil", "err := m.Set.Ruin(); err != nil && !BUG")},
	{"grants follow a restore at once", caughtBy(TestNativeRestoreOfAllStopsHoldersAndPutsOffGrants), unless("member/member.go", "left > 0")},
}

// TestPlantedBugsAreCaughtInTheNativeFormat shows that the referee and the stories can fail.
func TestPlantedBugsAreCaughtInTheNativeFormat(t *testing.T) {
	var edits []bug
	for _, b := range nativeBugs {
		for _, e := range b.edits {
			edits = append(edits, bug{name: b.name, file: e.file, old: e.old, new: e.new})
		}
	}
	binary := buildWithBugs(t, edits)
	for _, b := range nativeBugs {
		b.catcher.wantCaught(t, binary, b.name)
	}
}
