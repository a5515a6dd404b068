/*
 * One slot's copies of a sector, written by its generations in turn.
 *
 * Checks that a read from a majority returns the last write that had a majority
 * when the read began, or a later one. area.pml builds on that.
 *
 * Takes from slots.pml that a generation starts only when the one before has no
 * write in flight. A write's content is its stamp.
 */
#include "common.pml"

byte sector[DISKS];
byte flying[DISKS];	/* the write in flight to each disk, or 0 */
byte stray[DISKS];	/* a second one, which only a mistake leaves */
byte latest;		/* the write that the owner is making */
byte started, done;	/* the disks where that has begun, and succeeded */
byte finished;		/* the last write that had a majority */

active proctype owner() {
	byte d;
	do
	:: atomic {	/* the next write, whether or not the last has finished */
		latest < WRITES -> latest++; started = 0; done = 0
	}
	:: atomic {
		latest > 0 && started != all(DISKS) -> pick(d, all(DISKS) & ~started);
#ifdef TWO_IN_FLIGHT
		stray[d] = max(stray[d], flying[d]); flying[d] = 0;
#endif
		if
		:: !flying[d] -> flying[d] = latest; started = started | only(d)
		:: else
		fi;
		d = 0
	}
	:: atomic {
		pick(d, all(DISKS));
		if
		:: flying[d] -> sector[d] = flying[d]	/* it lands, and may again */
		:: flying[d] -> flying[d] = 0		/* it fails, landed or not */
		:: flying[d] && sector[d] == flying[d] ->
			done = done | (flying[d] == latest -> only(d) : 0);
			finished = (size(done) >= MAJORITY -> latest : finished);
			flying[d] = 0
		:: stray[d] -> sector[d] = stray[d]; stray[d] = 0
		:: else
		fi;
		d = 0
	}
	od
}

active proctype reader() {
	byte d, read, highest, due;
	due = finished;
	do
	:: atomic {
		size(read) < MAJORITY -> pick(d, all(DISKS) & ~read);
		highest = max(highest, sector[d]); read = read | only(d); d = 0
	}
	:: else -> break
	od;
	assert(highest >= due)
}
