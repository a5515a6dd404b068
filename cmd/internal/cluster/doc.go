// Package cluster tests leasefs between separate kernels, on NFS and iSCSI.
// scripts/cluster builds the guests and runs it; "go test" alone runs nothing.
//
// The test is the guests' network, so it can cut a link, also at a chosen write.
// It is their only clock too, since a paused guest's own stands still.
//
// A case is a test that calls onEach. Its body runs once for each storage, all
// at the same time, and uses together for a fault that strikes a whole machine.
// Every hold is checked for overlap and for the order of its token.
package cluster
