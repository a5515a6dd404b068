/*
 * Seats and pins on one area, beside ordinary exclusive holders, with crashes and
 * with commits that time out.
 *
 * Checks that seats and pins together never exceed LIMIT, and that an exclusive
 * holder has neither beside it.
 *
 * See area.pml for what it assumes. The value is the set of hosts that have pins,
 * and a pin counts from its commit's success until anyone begins to remove it.
 */
#include "area.pml"

byte pinned;

#define SEAT 0
#define PIN 1
#define UNPIN 2
#define ALONE 3

#ifdef PINS_NOT_COUNTED
#define taken (others + mine.seats)
#elif defined(OWN_SEATS_NOT_COUNTED)
#define taken (others + size(value))
#else
#define taken (others + mine.seats + size(value))
#endif

inline check() {
	d_step {
		k = size(pinned);
		for (i : 0 .. HOSTS - 1) { k = k + seated[i] };
		assert(k <= LIMIT);
		for (i : 0 .. HOSTS - 1) { assert(!holding[i] || k == 0) };
		k = 0
	}
}

active [HOSTS] proctype host() {
	HOST_VARIABLES;
	byte aim;
nextGeneration:
	atomic { inherit(); aim = 0 };
	do
	:: atomic { tries < TRIES -> tries++; want = EXCLUSIVE; pick(aim, all(4)) };
		acquire(false);
		if
		:: beaten -> goto release
#ifdef PINS_IN_DOUBT
		:: !beaten && inDoubt
#else
		:: !beaten && inDoubt -> commit(release)
#endif
		:: else
		fi;
		if
		:: atomic { aim == ALONE && taken == 0 -> holding[me] = EXCLUSIVE; check() }
		:: atomic {
			aim == SEAT && taken < LIMIT -> seated[me]++; check();
#ifndef SEAT_AFTER_RELEASE
			mine.seats = seated[me]
#endif
		}
		:: atomic { aim == PIN && has(value, me) -> pinned = pinned | only(me); check() }
		:: atomic { aim == PIN && taken < LIMIT -> value = value | only(me) };
			commit(release);
			atomic { pinned = pinned | only(me); check() }
		:: atomic { aim == UNPIN && value -> pick(s, value); pinned = pinned & ~only(s); value = value & ~only(s); s = 0 };
			commit(release)
		:: else
		fi;
release:	aim = 0;
		lower(NONE)
#ifdef SEAT_AFTER_RELEASE
		; mine.seats = seated[me]; lower(NONE)
#endif
	:: atomic { seated[me] -> seated[me]--; mine.seats-- }; lower(NONE)
	od
}
