/*
 * Exclusive and shared claims on one area, with upgrades, downgrades, withdrawals,
 * crashes, and clocks that run ahead.
 *
 * Checks that holders never conflict, and that tokens rise.
 *
 * See area.pml for what it assumes. Nothing is committed. The queue is left out: it
 * only makes hosts wait.
 */
#include "area.pml"

active [HOSTS] proctype host() {
	HOST_VARIABLES;
nextGeneration:
	atomic { inherit() };
	do
	:: atomic {
		tries < TRIES && holding[me] != EXCLUSIVE -> tries++;
		if
		:: want = EXCLUSIVE
		:: !holding[me] -> want = SHARED
		fi
	};
		acquire(true);
		if
		:: beaten -> lower(holding[me])
		:: atomic { !beaten -> grant(); want = NONE }
		fi
	:: holding[me] -> lower(NONE)
	:: holding[me] == EXCLUSIVE -> lower(SHARED)
	od
}
