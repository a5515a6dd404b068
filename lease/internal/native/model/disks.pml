/*
 * Replacing disk 2 of three by disk 3, while one host joins and writes data and then
 * a record, and another reads. Copiers and the writer crash, and a second
 * copier uses the same disk under a new ID.
 *
 * Checks that a read sees a write that finished before it began, which is all that
 * area.pml and slots.pml ask of disks; and that afterwards a record's data is on two.
 *
 * Takes from commits.pml that a reader of the settings finds the last finished record
 * or any begun since, and from sectors.pml that a later write does not go back. A
 * host's heartbeat shows its version at once. Doors are in doors.pml.
 */
#include "common.pml"

#define DISKS 3
#define OLD 2
#define NEW 3
#define DATA 0
#define RECORD 1
#define WRITER 0
#define READER 1

/* Each version of the settings: besides disks 0 and 1, it names OLD, nothing or a new ID. */
#define KEPT 1
#define REMOVED 0
#define VERSIONS (3 * COPIERS + 1)
byte third[VERSIONS] = KEPT;
byte finished, latest;		/* versions; any between may be seen */

#define isID(t) ((t) > KEPT)
#define members(v) (only(0) | only(1) | (third[v] == KEPT) << OLD | isID(third[v]) << NEW)

byte written[2];		/* for each sector, the disks where it has the write */
byte id[2];			/* the ID in each sector of NEW; 0 if it is zeros */
byte label;
byte lateID[2];			/* the ID in the writer's write that may yet land on NEW */
byte strayID[2];		/* the same for a crashed copier */
bool strayWritten[2], stray[2];

byte version[2];		/* each host's, as its heartbeat shows */
byte under[2];			/* the version under which its present step runs */
bool joined, gone;		/* the writer */
byte writing;			/* the sector that the writer has come to */
byte missed;			/* the disks where the reader's present step found nothing */

inline land(s, withID, content) {
	id[s] = withID; written[s] = written[s] & ~only(NEW) | content << NEW
}

/* Reads the settings. If they have changed, the step starts over. */
inline follow(h) {
	version[h] = max(version[h], finished);
	do
	:: version[h] < latest -> version[h]++
	:: break
	od;
#ifdef STEP_GOES_ON
	under[h] = (h == READER || joined -> under[h] : version[h])
#else
	missed = (h == READER && under[h] != version[h] -> 0 : missed);
	under[h] = version[h]
#endif
}

active proctype writer() {
	byte spared;
	atomic { follow(WRITER) };
	joined = true;	/* its first heartbeat */
#ifndef SETTINGS_READ_ONCE
	atomic { follow(WRITER) };
#endif
	do
	:: atomic { version[WRITER] < latest -> follow(WRITER) }
	:: atomic {
		writing <= RECORD && isID(third[under[WRITER]]) && !lateID[writing] ->
		lateID[writing] = third[under[WRITER]]
	}
	:: atomic {	/* the step ends, with all disks but one */
		writing <= RECORD ->
		if
		:: spared = (third[under[WRITER]] == KEPT -> OLD : NEW)
		:: third[under[WRITER]] == KEPT -> pick(spared, all(2))
		:: isID(third[under[WRITER]]) && !lateID[writing] ->
			pick(spared, all(2)); land(writing, third[under[WRITER]], true)
		fi;
		written[writing] = written[writing] | members(under[WRITER]) & ~only(spared) & ~only(NEW);
		writing++; spared = 0
	}
	:: atomic { gone = true; version[WRITER] = 0; under[WRITER] = 0 }; break
	od
}

/* Once a step has begun, its write may land on an old disk at any time. */
active [2] proctype storage() {
#define s (_pid - 1)
	do
	:: atomic { s <= writing && !has(written[s], 0) -> written[s] = written[s] | only(0) }
	:: atomic { s <= writing && !has(written[s], 1) -> written[s] = written[s] | only(1) }
	:: atomic { lateID[s] -> land(s, lateID[s], true); lateID[s] = 0 }
	:: atomic {
		stray[s] -> land(s, strayID[s], strayWritten[s]);
		stray[s] = false; strayID[s] = 0; strayWritten[s] = false
	}
	od
#undef s
}

#ifdef ANY_ID
#define damaged(s, v) false
#else
#define damaged(s, v) (id[s] && id[s] != third[v])
#endif
#define counting(v) (members(v) & ~((label != third[v] || damaged(RECORD, v)) << NEW))
#define lacking (counting(under[READER]) & ~written[RECORD] & ~missed)

/* It looks for a majority that lacks the record after its write has finished. */
active proctype reader() {
	byte d;
	do
	:: atomic { version[READER] < latest -> follow(READER) }
	:: atomic {
		writing > RECORD && lacking -> pick(d, lacking);
		missed = missed | only(d); d = 0;
		assert(size(missed) < MAJORITY)
	}
	od
}

active proctype durability() {
	atomic {
		isID(third[finished]) && written[RECORD] & members(finished) && !damaged(DATA, finished) &&
			size(written[DATA] & members(finished)) < MAJORITY ->
		assert(false)
	}
}

inline mayCrash() {
	if
	:: round < COPIERS -> goto next
	:: skip
	fi
}

inline commit(t) {
	atomic { latest++; third[latest] = t };
	atomic { mayCrash(); finished = latest }
}

#ifdef OLD_ACKNOWLEDGEMENT
#define acknowledged(h) (third[version[h]] != KEPT)
#else
#define acknowledged(h) (version[h] == finished)
#endif

/* Copies a sector from disks 0 and 1, which are the only majority. */
inline fill(s, wanted) {
	content = has(written[s], 0);
	content = wanted && (content || has(written[s], 1));
	atomic {
#ifdef FILL_WITH_ZEROS
		sealed = (content -> KEPT + round : 0);
#else
		sealed = KEPT + round;
#endif
		if
		:: land(s, sealed, content)
		:: !content && !id[s]	/* zeros may stay */
		:: round < COPIERS ->
			stray[s] = true; strayID[s] = sealed; strayWritten[s] = content;
			goto next
		fi;
		content = false; sealed = 0
	}
}

active proctype copier() {
	byte round, found, sealed;
	bool content;
next:	atomic {
		round < COPIERS -> round++; content = false; sealed = 0;
		found = finished;
		do
		:: found < latest -> found++
		:: break
		od;
		found = third[found]
	};
	if
	:: latest > finished -> commit(found)	/* settle */
	:: else
	fi;
	if
	:: found == KEPT -> commit(REMOVED)
	:: found == REMOVED
	fi;
#ifndef NO_ACKNOWLEDGEMENT
	acknowledged(WRITER) || !joined || gone;
	acknowledged(READER);
#endif
	label = 0;
#ifndef UNFILLED
	fill(RECORD, true);
#ifdef ONLY_RECORDS_DATA
	fill(DATA, has(written[RECORD], NEW));
#else
	fill(DATA, true);
#endif
#endif
	label = KEPT + round;
	commit(KEPT + round)
}
