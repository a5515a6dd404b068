// Package session keeps a mount's lockspaces joined, and grants their leases to
// processes. It knows nothing of FUSE.
//
// References run one way, and so does the order of the locks:
//
//	Spaces ─► Space ─► session ─► grant ─► lease.Lease, fence.Entry
//	   File ───┘
//
// [Spaces] are the lockspaces of a mount (spaces.go), which come and go (follow.go).
// A [Space] is one of them (space.go), through any number of joins (life.go), with its
// resources' names (names.go, known.go) and its disks (disks.go).
// A session is one join, and ends for good (session.go).
// A grant is a lease that a [File] has been given (grant.go). The file takes it
// (lock.go) and writes under it (written.go); the session converts, evicts and releases
// it (change.go). Package fcntl takes leases through files too (fcntl.go, edition.go).
// What .flock shows is in lockfile.go, and pins and terms are in coordinate.go.
// What else users see is in inspect.go, observe.go, tally.go and grantlog.go.
//
// One rule is above all: no lease is given up while a process may still work under it.
package session
