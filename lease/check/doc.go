// Package check finds damage in lockspaces, and repairs it where that is safe. A repair
// never frees a lease that a live host may hold, never lowers a token, and never writes
// a record of an unknown version. It saves each sector before replacing it.
//
// What is done to each kind of damage, and what that needs:
//
//   - A slot that was never used, or has one wrong bit, is written free, once it has
//     stood still for its owner's 8T + W. That forgets its host.
//   - Any other slot is written free at a later generation. That needs the user's word
//     for the longest T, and 8T + 60 s of standing still.
//   - A leader is written free, once whoever may hold it exclusively is free or dead.
//     Sharers stay. It gets the dblocks' lver if that is known to be finished, and otherwise
//     the one before. A leasefs host must then finish that ballot: lock the resource once
//     before the first sanlock host joins, or sanlock may repeat the token.
//   - A dblock is emptied, once its host is free, or dead and on this machine. The repair
//     joins under that ID, so the host cannot come back meanwhile.
//   - A resource whose last token is lost is restarted above the token that the user gives.
//     Every host must be gone, and the area listed in the lockspace's own storage. The repair
//     joins as host 1, and marks the area so that it never counts as one of several disks.
//   - A request record is written empty, under a sound leader.
//   - The index's header, its ledger and an entry's offset are written again, under the index's lease.
//   - An entry that is missing, or has another name than its area, gets the area's name. The
//     resource is deleted instead if that name is listed elsewhere, the area is cleared, or its
//     lver is not above every deleted resource's. No live host may hold it, except to put a
//     missing entry back.
//   - Of a name that is listed twice, the lower lver is deleted, with every host gone.
//   - The settings, a leader that no index lists, a name that is also outside the index, and
//     storage that is cut short are only reported.
//
// Another product's index is changed only with every host gone. Notes, value blocks, mode
// blocks and the RELEASED flag are not checked, and a dblock of zeros counts as never written.
package check
