/*
 * One area's blocks, and acquire, commit and release: the part that claims.pml,
 * commits.pml and seats.pml share. Process i is each generation of slot i in turn.
 *
 * Takes from sectors.pml that a read of a block returns its last finished write or
 * any begun since, chosen afresh each time. That stands for any number of disks,
 * and for a write that lands late, or on a minority, or never.
 *
 * A generation that is gone starts no write and passes no check of its renewal, so
 * it just stops. It does so only within a write: as that may never be seen, this
 * covers stopping before it too.
 */
#include "common.pml"

#define NONE 0
#define SHARED 1
#define EXCLUSIVE 2
#define TORN 255

typedef Block {
	byte gen, claim, seats, ballot, mark;
	byte version;	/* the record's ballot; a slot's later count replaces its earlier */
	byte value;	/* stands for the checksum */
	bit buffer
};

#define DEPTH (FAULTS + 2)
Block block[HOSTS * DEPTH];	/* for each slot: the finished write, then those begun since */
byte begun[HOSTS];
byte data[HOSTS * 2];
byte gone[HOSTS];		/* how many of the slot's generations are */
byte faults;			/* crashes and timeouts so far */
byte tries;			/* acquires so far, by all hosts */

/* What the checks remember. */
byte holding[HOSTS], seated[HOSTS];
byte lastToken;
int possible = only(0);		/* the values that the next holder may find */
int lasting = only(0);		/* those whose commit or settling ever finished */

hidden byte i;
hidden Block blank;

#define me _pid
#define at(s, k) block[(s) * DEPTH + (k)]

/* The variables of a host. Those on the second line are its last scan's. */
#define HOST_VARIABLES \
	Block mine; byte want; bool committed; \
	byte unread, s, k, known[HOSTS], rival[HOSTS], ballot, mark, version, value; bool conflict; \
	byte others /* the seats of other hosts that are not gone */

inline copy(to, from) {
	to.gen = from.gen; to.claim = from.claim; to.seats = from.seats; to.ballot = from.ballot; to.mark = from.mark;
	to.version = from.version; to.value = from.value; to.buffer = from.buffer
}

inline forgetScan() {
	ballot = 0; mark = 0; version = 0; value = 0; others = 0; conflict = false
}

inline beginWrite() {
	d_step { begun[me]++; mine.gen = gone[me]; copy(at(me, begun[me]), mine) }
}

inline mayCrash() {
	if
	:: faults < FAULTS ->
		d_step {
			faults++; gone[me]++; holding[me] = NONE; seated[me] = 0;
			committed = false; want = NONE; forgetScan(); copy(mine, blank)
		};
		goto nextGeneration
	:: skip
	fi
}

/* Ends a write that beginWrite began, in an earlier atomic step. */
inline endWrite() {
	mayCrash();
	d_step {
		for (i : 1 .. DEPTH - 1) { copy(at(me, i), blank) };
		copy(at(me, 0), mine); begun[me] = 0
	}
}

/* What a generation does before its first write. */
inline inherit() {
#ifndef NO_FIRST_READ
	pick(k, all(begun[me] + 1));
	copy(mine, at(me, k)); mine.claim = NONE; mine.seats = 0; k = 0;
#endif
#ifdef MARK_DROPPED
	mine.mark = 0;
#endif
	skip
}

inline noteDeaths() {
	d_step { for (i : 0 .. HOSTS - 1) { known[i] = gone[i] } }
}

inline readBlock() {
	pick(k, all(begun[s] + 1));
	d_step {
		if
		:: s != me && at(s, k).claim && (want == EXCLUSIVE || at(s, k).claim == EXCLUSIVE) ->
			rival[s] = at(s, k).gen + 1
		:: else
		fi;
		if
		:: s != me ->
			ballot = max(ballot, at(s, k).ballot);
			others = others + (at(s, k).gen >= known[s] -> at(s, k).seats : 0)
		:: else
		fi;
		mark = max(mark, at(s, k).mark);
		if
		:: at(s, k).version > version ->
			version = at(s, k).version; value = at(s, k).value;
			assert(data[2 * s + at(s, k).buffer] == value)
		:: else
		fi;
		unread = unread & ~only(s); s = 0; k = 0
	}
}

inline judge() {
	d_step {
		for (i : 0 .. HOSTS - 1) {
			conflict = conflict || rival[i] > known[i];
			rival[i] = 0; known[i] = 0
		};
		skip
	}
}

/* Reads the others' blocks one by one, in any order. */
inline scan() {
	do
	:: atomic {
		if
		:: !unread -> forgetScan(); noteDeaths(); unread = all(HOSTS); s = me; readBlock()
		:: else
		fi;
		pick(s, unread); readBlock();
		if
		:: !unread ->
#ifndef DEATH_AFTER_SCAN
			judge();
#endif
			break
		:: else
		fi
	}
	od;
#ifdef DEATH_AFTER_SCAN
	atomic { noteDeaths(); judge() }
#endif
}

#ifdef NO_SETTLING
#define inDoubt false
#else
#define inDoubt (mark > 0 && mark >= version)
#endif

#if defined(NO_WITHDRAWAL)
#define beaten (want == EXCLUSIVE && ballot >= mine.ballot)
#elif defined(NO_BALLOT_CHECK)
#define beaten conflict
#else
#define beaten (conflict || want == EXCLUSIVE && ballot >= mine.ballot)
#endif

/* Scans, claims and scans. If it finds a conflict at once, it tries that again. */
inline acquire(clock) {
	do
	:: scan();
		atomic {
			/* A scan under no claim, as in a look-up, can trust what is not in doubt. */
			assert(inDoubt || has(lasting, value));
			if
			:: conflict -> forgetScan()
			:: else ->
				if
				:: want == EXCLUSIVE ->
					mine.ballot = max(ballot, mine.ballot) + 1;
					if
					:: clock -> mine.ballot++
					:: skip
					fi
				:: else
				fi;
				mine.claim = want; forgetScan(); beginWrite();
				break
			fi
		}
	od;
	atomic { endWrite() };
	scan()
}

inline grant() {
	d_step {
		for (i : 0 .. HOSTS - 1) {
			assert(i == me || !holding[i] || holding[i] == SHARED && want == SHARED)
		};
		holding[me] = want;
		if
		:: want == EXCLUSIVE -> assert(mine.ballot > lastToken); lastToken = mine.ballot
		:: else
		fi;
		assert(has(possible, value));
		possible = only(value); forgetScan()
	}
}

/* Commits value. If the record's write times out, it goes to failed. */
inline commit(failed) {
#ifndef NO_MARK
	atomic { committed = false; mine.mark = mine.ballot; beginWrite() };
#endif
	atomic {
#ifndef NO_MARK
		endWrite();
#endif
#ifdef BUFFER_IN_USE
		data[2 * me + mine.buffer] = TORN; mayCrash()
#else
		data[2 * me + 1 - mine.buffer] = TORN; mayCrash(); mine.buffer = 1 - mine.buffer
#endif
	};
	atomic {
		data[2 * me + mine.buffer] = value;
		mine.version = mine.ballot; mine.value = value; beginWrite();
		possible = possible | (holding[me] -> only(value) : 0)
	};
	atomic {
		if
		:: faults < FAULTS -> faults++; goto failed
		:: endWrite(); committed = true; lasting = lasting | only(value)
		fi
	}
}

/* Releases, withdraws or downgrades to the given claim. */
inline lower(to) {
	atomic {
		holding[me] = to; mine.claim = to;
#ifdef MARK_ALWAYS_RELEASED
		committed = true;
#endif
		mine.mark = (committed -> 0 : mine.mark); committed = false;
		want = NONE; forgetScan(); beginWrite()
	};
	atomic { endWrite() }
}
