/*
 * One slot changing hands: joining, leaving, crashing, and being freed by forget
 * or by its own machine.
 *
 * Checks that owners' generations rise, and that nobody writes a heartbeat or
 * becomes the owner while an earlier owner runs or has a write in flight.
 *
 * forget is the admin's word that no owner, nor anyone who had begun to join, runs or
 * has a write in flight. Then no heartbeat goes back either. With INNOCENT the word
 * covers only owners, and forget ignores the doors: that is safe for one forget, but
 * the joiner's first heartbeat may land later and mislead the next.
 *
 * Takes from doors.pml that an opening admits one joiner, at any later time, and that
 * forget notices one who comes after it has shut the doors. Takes from commits.pml
 * that the floor is one variable under a lease. Renewals are left out: they could only
 * make a freer give up.
 */
#include "common.pml"

#define beat(g, left) (2 * (g) + (left))
#define generation(b) ((b) / 2)
#define BLOCK DISKS	/* in flying: a write to some block */

byte heartbeat[DISKS];
byte floor;
int opened = only(1);	/* the generations that were ever opened */
int vacant = only(1);	/* those not yet won */
byte arrived;		/* hosts are alike, so they start in order */
bool shut, entered;	/* forget has shut the doors; a joiner has come since */

byte gen[HOSTS];
byte writing[HOSTS], flying[HOSTS];	/* a host's heartbeat, and where it is in flight */
byte done[HOSTS];			/* where that has succeeded */
bool running[HOSTS];
bool owned[HOSTS];			/* it finished joining */
byte lastOwner;

#define busy(host) (running[host] || flying[host])

hidden byte i;

inline open(g) {
	assert(!has(opened, g));
	opened = opened | only(g); vacant = vacant | only(g)
}

inline beginHeartbeat(left) {
	writing[_pid] = beat(gen[_pid], left); done[_pid] = 0;
	flying[_pid] = flying[_pid] | all(DISKS)
}

#ifdef NO_FLOOR_CHECK
#define belowFloor false
#else
#define belowFloor (gen[_pid] < floor)
#endif

active [HOSTS] proctype host() {
	byte g;
	atomic {
		arrived == _pid && vacant ->
		do
		:: vacant >> (g + 1) -> g++
		:: has(vacant, g) -> break
		od;
		vacant = vacant & ~only(g); gen[_pid] = g; g = 0; arrived++;
		entered = shut;
		if
		:: belowFloor -> goto stop
		:: else -> running[_pid] = true
		fi
	};
	atomic {
		for (i : 0 .. HOSTS - 1) { assert(!(owned[i] && busy(i) && gen[i] < gen[_pid])) };
		beginHeartbeat(false)
	};
	atomic {
		if
		:: goto stop
		:: size(done[_pid]) >= MAJORITY
		fi;
#ifndef NO_SECOND_FLOOR_CHECK
		if
		:: belowFloor ->
#ifdef LOSER_LEAVES
			goto leave
#else
			goto stop
#endif
		:: else
		fi;
#endif
		for (i : 0 .. HOSTS - 1) { assert(!(owned[i] && busy(i))) };
		assert(gen[_pid] > lastOwner);
		owned[_pid] = true; lastOwner = gen[_pid];
		flying[_pid] = flying[_pid] | only(BLOCK)
	};
leave:
	atomic {
		if
		:: goto stop
#ifdef OPEN_IN_FLIGHT
		:: !(flying[_pid] & all(DISKS)) -> beginHeartbeat(true)
#else
		:: !flying[_pid] -> beginHeartbeat(true)
#endif
		fi
	};
	atomic {
		if
		:: skip
#ifdef OPEN_IN_FLIGHT
		:: size(done[_pid]) >= MAJORITY -> open(gen[_pid] + 1)
#else
		:: size(done[_pid]) >= MAJORITY && !flying[_pid] -> open(gen[_pid] + 1)
#endif
		fi;
stop:		running[_pid] = false; done[_pid] = 0
	}
}

#define h (_pid - HOSTS)

active [HOSTS] proctype storage() {
	byte d;
	do
	:: atomic {
		flying[h] -> pick(d, flying[h]);
#ifndef INNOCENT
		assert(d == BLOCK || writing[h] >= heartbeat[d]);
#endif
		if
		:: d != BLOCK -> heartbeat[d] = writing[h]	/* it lands, and may again */
		:: d != BLOCK ->
			heartbeat[d] = writing[h]; flying[h] = flying[h] & ~only(d);
			done[h] = done[h] | running[h] << d
		:: flying[h] = flying[h] & ~only(d)		/* it fails */
		fi;
		writing[h] = (flying[h] -> writing[h] : 0); d = 0
	}
	od
}

inline readHeartbeat(b) {
	do
	:: atomic {
		size(read) < MAJORITY -> pick(d, all(DISKS) & ~read);
		b = max(b, heartbeat[d]); read = read | only(d); d = 0
	}
	:: atomic { size(read) == MAJORITY -> read = 0 }; break
	od
}

#ifdef OWN_BELOW_FLOOR
#define mayFreeOwn(b) ((b) > 0 && (b) % 2 == 0)
#else
#define mayFreeOwn(b) ((b) > 0 && (b) % 2 == 0 && generation(b) >= floor)
#endif

#ifdef INNOCENT
#define covered(host) (busy(host) && owned[host])
#else
#define covered(host) busy(host)
#endif
#define named(host) (busy(host) && gen[host] == generation(first))
#define anyHost(is) (is(0) || is(1) || is(HOSTS - 1))	/* of two or three */

/* Each round may be another host's: they hold the settings in turn. */
active proctype freer() {
	byte round, first, second, read, d;
	do
	:: atomic {
		round < FREES ->
		if
		:: !anyHost(covered) -> shut = true	/* forget */
		:: skip					/* the last owner's own machine */
		fi
	};
		readHeartbeat(first);
		!anyHost(named) && (shut || mayFreeOwn(first));
#if defined(FLOOR_ONE_ABOVE)
		floor = max(floor, generation(first)) + 1;
#elif defined(OLD_FLOOR_IGNORED)
		floor = max(floor, generation(first) + 2);
#else
		floor = max(floor, generation(first)) + 2;
#endif
		readHeartbeat(second);
		atomic {
#ifdef NO_SECOND_LOOK
			second = first;
#endif
#if defined(INNOCENT) || defined(DOORS_IGNORED)
			entered = false;
#endif
			if
			:: second == first && !entered -> open(floor)
			:: skip	/* it gives up, or crashes */
			fi;
			first = 0; second = 0; shut = false; entered = false; round++
		}
	od
}
