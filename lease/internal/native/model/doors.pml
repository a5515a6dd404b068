/*
 * One slot's knocks and doors: opening it, and the race to join it. With
 * REPLACE, disk 2 is replaced by disk 3 meanwhile; with FORGET, forget shuts the doors.
 *
 * Checks that a generation which is opened once has at most one winner; and that if
 * forget finds the doors as it shut them, any winner had knocked before.
 *
 * Takes from slots.pml that each is opened once. The openings of GENERATIONS
 * generations overlap freely. The settings are one variable. Disks do not affect
 * each other, so a joiner tries them one at a time, in any order.
 */
#include "common.pml"

#define NONCE (100 + _pid)
#define NEW 3

/* Either holds the generation that it is open for, or a nonce. */
byte knock[4], door[4];
byte members = all(DISKS);	/* the disks that the settings name */
byte joined;			/* the generations that have a winner */
byte knocked, winners;		/* joiners, for FORGET */

inline open(d, g) {
#ifdef KNOCK_BEFORE_DOOR
	write(knock[d], g); write(door[d], g)
#elif defined(REPLACE)
	door[d] = g; knock[d] = g	/* landing twice is left to the other searches */
#else
	write(door[d], g); write(knock[d], g)
#endif
}

active [DISKS * GENERATIONS] proctype opener() {
	open(_pid % DISKS, 1 + _pid / DISKS)
}

#define isOpen(d, g) (knock[d] == g && door[d] == g)

#ifdef KNOCK_ON_ANY_DISK
#define inviting(g) all(4)
#else
#define inviting(g) ((knock[0] == g) | (knock[1] == g) << 1 | (knock[2] == g) << 2 | (knock[3] == g) << 3)
#endif

/* A joiner's write that lands twice can only make others lose, which one disk shows. */
inline joinerWrite(sector) {
#if DISKS == 1
	write(sector, NONCE)
#else
	sector = NONCE
#endif
}

#ifdef FORGET
#define note(set) set = set | only(_pid - DISKS * GENERATIONS)
#else
#define note(set) skip
#endif

active [HOSTS] proctype joiner() {
	byte g, d, won;
	atomic {
#ifdef KNOCK_ON_ANY_DISK
		isOpen(0, 1) + isOpen(1, 1) + isOpen(2, 1) >= MAJORITY;
#endif
		pick(g, all(GENERATIONS) << 1)
	};
	/* To lose on a disk is to stall there, as more tries only hinder others. */
	do
	:: atomic {
		size(won & members) < MAJORITY && members & ~won & inviting(g) ->
		pick(d, members & ~won & inviting(g))
	};
#ifndef NO_KNOCK
		joinerWrite(knock[d]);
#endif
		atomic { door[d] == g -> note(knocked) };
		joinerWrite(door[d]);
		atomic {
#ifndef NO_KNOCK
			knock[d] == NONCE;
#endif
			won = won | only(d); d = 0
		}
	:: atomic {
#ifdef WON_ON_OLD_DISKS
		size(won) >= MAJORITY ->
#else
		size(won & members) >= MAJORITY ->
#endif
		assert(!has(joined, g));
		joined = joined | only(g); note(winners); won = 0; g = 0;
		break
	}
	od
}

#ifdef FORGET
active proctype forget() {
	byte d, early;
	for (d : 0 .. MAJORITY - 1) { write(door[d], NONCE) };
	early = knocked;
	atomic {
		for (d : 0 .. MAJORITY - 1) {
#ifdef ANY_SHUT_DOOR
			door[d] > GENERATIONS
#else
			door[d] == NONCE
#endif
		};
		assert(!(winners & ~early))
	}
}
#endif

#ifdef REPLACE
active proctype copier() {
	byte copies;
	members = only(0) | only(1);
	copies = isOpen(0, 1);
	atomic {
		copies = copies + isOpen(1, 1);
#ifdef FILL_OPEN_IF_ANY
		copies = (copies -> 2 : 0);
#endif
		door[NEW] = (copies == 2 -> 1 : NONCE); knock[NEW] = door[NEW]; copies = 0
	};
	members = members | only(NEW);
#ifdef OPEN_STARTS_OVER
	open(NEW, 1)	/* as the leaver would, on seeing the new settings */
#endif
}
#endif
