/*
 * One name in one directory: create, grant, delete, finishing a removal, and rmdir.
 * Hosts remember entries, and crash.
 *
 * Checks that the name has one holder and rising tokens, whichever area it is in,
 * and that it is granted only while its entry and its directory exist.
 *
 * Takes from claims.pml and commits.pml that an area is a lock with rising ballots
 * and a record, and that a scan finds the last finished record or any begun since,
 * which is then in doubt. Grants are exclusive. The directory's own entry is left out.
 */
#include "common.pml"

#define BUCKET 0
#define DIRECTORY 1
#define FIRST 2		/* the bucket has this area and the next */
#define AREAS 4
#define NOBODY 0
#define me (_pid + 1)

typedef Record {
	byte ballot;
	bool change;	/* its commit was not one that settles */
	byte life;	/* in the bucket, the entry's */
	byte entry;	/* in the bucket: the area that it names, or 0 */
	bool ended
};

#define DEPTH (FAULTS + 2)
Record record[AREAS * DEPTH];	/* for each area: the finished one, then those begun since */
byte begun[AREAS];
byte holder[AREAS], ballot[AREAS];
byte sharers;			/* of the directory */
byte faults, operations;
bool jumped;			/* a clock has run ahead */

/* What the checks remember. */
byte granted, lastToken;
bool directoryGone;

hidden byte i;
hidden Record blank;

#define at(a, k) record[(a) * DEPTH + (k)]
#define inDoubt(a) (begun[a] > 0)

inline copy(to, from) {
	to.ballot = from.ballot; to.change = from.change; to.life = from.life;
	to.entry = from.entry; to.ended = from.ended
}

inline scan(a) {
	pick(k, all(begun[a] + 1)); copy(r, at(a, k)); k = 0
}

/* Commits r. Others run meanwhile, and the host may crash, or time out and release. */
inline commit(a, isChange) {
	d_step { r.ballot = ballot[a]; r.change = isChange; begun[a]++; copy(at(a, begun[a]), r) };
	atomic {
		if
		:: faults < FAULTS -> faults++; goto release
		:: d_step {
			for (i : 1 .. DEPTH - 1) { copy(at(a, i), blank) };
			copy(at(a, 0), r); begun[a] = 0
		}
		fi
	}
}

/* Takes an area exclusively with a ballot over the given one, and leaves its record in r. */
inline hold(a, over) {
	atomic {
		holder[a] == NOBODY && (a != DIRECTORY || !sharers) ->
		holder[a] = me; ballot[a] = max(ballot[a], over) + 1;
		if
		:: a >= FIRST && !jumped -> jumped = true; ballot[a] = ballot[a] + 3
		:: skip
		fi;
		scan(a)
	};
	if
	:: inDoubt(a) -> commit(a, false)
	:: else
	fi
}

#if defined(UNCONFIRMED)
#define confirmed true
#elif defined(CONFIRMED_BY_SETTLING)
#define confirmed (!inDoubt(BUCKET) || r.ballot > r.life)
#else
#define confirmed (!inDoubt(BUCKET) || r.ballot > r.life && r.change)
#endif

active [HOSTS] proctype host() {
	Record r;
	byte k, above;
	byte area, life;	/* the entry that it remembers */
	do
	:: atomic { operations < OPERATIONS -> operations++ };
		if
		:: /* Create. An exclusive hold settles the directory for a sharer. */
			if
			:: inDoubt(DIRECTORY) -> hold(DIRECTORY, 0); holder[DIRECTORY] = NOBODY
			:: else
			fi;
			atomic {
				holder[DIRECTORY] == NOBODY && !inDoubt(DIRECTORY) && !at(DIRECTORY, 0).ended ->
#ifndef PARENT_NOT_HELD
				sharers = sharers | only(me)
#endif
			};
			hold(BUCKET, 0);
			if
			:: atomic {
				!r.entry -> pick(r.entry, only(FIRST) | (ballot[BUCKET] > 1) << (FIRST + 1));	/* at first they are alike */
				r.life = ballot[BUCKET]
			};
				commit(BUCKET, true)
			:: else
			fi

		:: /* Change another name in the bucket. */
			hold(BUCKET, 0); commit(BUCKET, true)

		:: /* Grant, and perhaps commit a value or delete. */
			atomic {
				if
				:: area
				:: scan(BUCKET);
					if
					:: r.entry && confirmed -> area = r.entry; life = r.life
					:: else -> goto release
					fi
				fi;
				copy(r, blank)
			};
			hold(area, life);
			atomic {
				if
#ifndef LATER_LIFE_GRANTED
				:: r.life > life -> goto release
#endif
				:: r.life == life && r.ended -> goto remove
				:: else
				fi;
				assert(at(BUCKET, 0).life == life && !directoryGone);
				assert(granted == NOBODY && ballot[area] > lastToken);
				granted = me; lastToken = ballot[area]; r.life = life
			};
			if
			:: goto release
			:: r.ended = false; commit(area, true); goto release
			:: r.ended = true; commit(area, true)
			fi;
remove:			atomic {
#ifndef LOW_BALLOT
				above = r.ballot;
#endif
				granted = (granted == me -> NOBODY : granted);
				holder[area] = NOBODY; copy(r, blank);
				if
				:: goto release	/* it crashes, and leaves the rest to another */
				:: skip
				fi
			};
			hold(BUCKET, above);
			if
#ifdef REMOVES_ANY_LIFE
			:: atomic { r.entry -> r.entry = 0; r.life = 0 }; commit(BUCKET, true)
#else
			:: atomic { r.entry && r.life == life -> r.entry = 0; r.life = 0 }; commit(BUCKET, true)
#endif
			:: else
			fi

		:: /* Remove the directory. */
			hold(DIRECTORY, 0);
			if
#ifndef RMDIR_UNSETTLED
			:: inDoubt(BUCKET) -> hold(BUCKET, 0); holder[BUCKET] = NOBODY
			:: atomic { !inDoubt(BUCKET) -> scan(BUCKET) }
#else
			:: atomic { scan(BUCKET) }
#endif
			fi;
			if
			:: atomic { !r.entry -> copy(r, blank); r.ended = true };
				commit(DIRECTORY, true); directoryGone = true
			:: else
			fi
		fi;
release:	atomic {
			for (i : 0 .. AREAS - 1) { holder[i] = (holder[i] == me -> NOBODY : holder[i]) };
			sharers = sharers & ~only(me); granted = (granted == me -> NOBODY : granted);
			above = 0; copy(r, blank)
		}
	od
}
