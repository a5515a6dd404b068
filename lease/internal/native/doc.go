// Package native is leasefs's own format, on one, three or five disks. This package is its
// catalogue of names, and ties the parts together: member has this host's slot, area the
// leases, store the disks, and layout the bytes. docs/internals/native.md has the protocol.
//
// A [Lockspace] (lockspace.go) only reads: names (catalogue.go), resources (inspect.go,
// history.go), hosts (peers.go) and damage (check.go).
// A [Host] (host.go) takes leases (acquire.go, pin.go), changes names under their buckets' leases
// (bucket.go, create.go, delete.go), and frees what dead hosts have left (tidy.go).
// Admins make a lockspace (format.go, limits.go, silence.go) or remove it (remove.go), and change its
// settings (settings.go) to forget a host (forget.go) or replace a disk (replace.go, replace_hosts.go, fill.go).
package native
