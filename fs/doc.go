// Package fs mounts lockspaces as a FUSE file system: a directory for each
// lockspace, and a file for each resource.
//
// Opening a file for writing, or flock, takes its lease. When a lease is lost,
// this package kills the processes that have the holding descriptor, and their
// descendants. To do that even if the calling program dies or freezes, it runs
// the program's executable again as a guard, which never reaches main.
//
// A mount that joins locks the calling program's memory, and keeps it from the
// OOM killer, where that is allowed.
//
// The calling program is never signalled, so it must not take leases through
// its own mount; package lease is for that.
package fs
