package ondisk

// Origin says where a host's writes may be waiting. It is zero for sanlock.
type Origin struct {
	// Machine stays the same over a reboot, and Boot does not.
	Machine uint64
	Boot    uint32
	// Scope is a digest of the network namespace and the network mounts. A process
	// can wait for another's writes only through the same ones.
	Scope uint32
}
