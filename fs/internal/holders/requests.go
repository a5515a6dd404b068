package holders

import "golang.org/x/sys/unix"

// Earlier releases, whose mounts may run beside ours, have no jobs. They find the
// orphans of a request by its brand's byte in a range that each pinned file hashes to.

func (f file) firstRequestByte() int64 {
	const fibonacci = 0x9e3779b97f4a7c15
	return int64(uint64(f.byte())*fibonacci>>22) * (brandMask + 1)
}

// requestsFor calls found with the job of each request that has pinned the file.
func (p *Pins) requestsFor(f file, found func(job)) {
	var between func(from, to int64)
	between = func(from, to int64) {
		lock := unix.Flock_t{Type: unix.F_WRLCK, Start: from, Len: to - from}
		if from >= to || unix.FcntlFlock(p.requests.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
			return
		}
		at := max(lock.Start, from)
		found(requestJob(uint32(at)))
		between(from, at)
		between(at+1, to)
	}
	between(f.firstRequestByte(), f.firstRequestByte()+brandMask+1)
}
