// Package session keeps a mount's lockspaces joined, and grants their leases to
// processes. It knows nothing of FUSE.
//
// References run one way, and so does the order of the locks:
//
//	Spaces ─► Space ─► session ─► grant ─► lease.Lease, fence.Entry
//	   File ───┘
//
// [Spaces] are the lockspaces of a mount. A [Space] is one of them, through any
// number of joins; its states are in life.go. A session is one join, and ends for
// good. A grant is a lease that a [File] has been given; its states are in grant.go.
//
// A lease is had in take.go and lock.go, and ends in release.go, evict.go or finish.go.
// Names are in names.go and index.go; lockspaces come and go in follow.go and retire.go.
// What users see is in inspect.go, standing.go, observe.go and tally.go.
//
// One rule is above all: no lease is given up while a process may still work under it.
package session
