/*
 * Commits on one area: the mark, the two buffers, settling, and a slot's next
 * generation, with crashes and with commits that time out.
 *
 * Checks, besides what claims.pml does, that a holder finds the value last found or
 * committed, or one whose commit was begun since; that a record which a scan can find
 * has its data; and that a record which is not in doubt was committed in full.
 *
 * See area.pml for what it assumes. Upgrades and clocks are left to claims.pml. A
 * sharer that must settle withdraws, and may come back for an exclusive claim.
 */
#include "area.pml"

byte values;	/* each commit has a new one */

active [HOSTS] proctype host() {
	HOST_VARIABLES;
nextGeneration:
	atomic { inherit() };
	do
	:: atomic {
		tries < TRIES -> tries++;
		if
		:: want = EXCLUSIVE
		:: want = SHARED
		fi
	};
		acquire(false);
		if
		:: beaten || inDoubt && want == SHARED -> goto release
		:: !beaten && inDoubt && want == EXCLUSIVE -> commit(release)
		:: else
		fi;
		grant();
		do
		:: atomic { want == EXCLUSIVE && values < COMMITS -> values++; value = values };
			commit(release);
			atomic { possible = only(value); value = 0 }
		:: break
		od;
release:	lower(NONE)
	od
}
