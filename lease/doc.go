// Package lease takes leases on storage that several hosts share,
// with no lock server. It has a native format, on one, three or five disks, and
// also reads and writes the same bytes as sanlock.
//
// A [Lockspace] is formatted storage. Joining it makes a [Host], which renews
// its place there in the background. A host takes a [Lease] on a [Resource],
// which excludes every other caller on every host, or all but other sharers.
// [AcquireOptions] can also admit N holders, or one in each period, and [Host.Pin] keeps a
// lease through reboots.
//
// A host that cannot renew for 8T (T is the I/O timeout) loses its leases, and
// other hosts take them W later (the fence timeout). This package stops nothing
// by force: work done under a lease must end when [Lease.Context] does, within
// [HostHealth.Grace]. Work that cannot promise that should have its target
// check [Lease.Token].
//
// All methods are safe for concurrent use. Each I/O is limited to T, or to a second
// if that is more, and a context does not cut one short.
package lease
