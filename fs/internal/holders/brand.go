package holders

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// A child can lose its parent between two scans. So each holder is branded in its
// RLIMIT_LOCKS, which Linux does not enforce, and which every descendant inherits
// whatever it does next.
type brand struct {
	stopper   uint32 // the Scope.Brand of whoever came first, or 0
	authority uint32
	job       job
}

// job names the processes that have the same leases to answer for. It is what
// other stoppers go by, so that they spare the rest of a lockspace's holders.
type job uint32

const (
	lockspacePrefix = 0x4c500000
	requestPrefix   = 0x4c600000
	brandMask       = 1<<20 - 1

	// The job is in the soft limit, which must be below the hard one.
	jobPrefix = lockspacePrefix - 1
	jobBits   = 22
	// unknownJob is that of a process whose soft limit has been changed.
	unknownJob job = 0
)

// NewBrand returns a number that no limit set in earnest begins with.
func NewBrand() uint32 { return lockspacePrefix | rand.Uint32()&brandMask }

// NewRequestBrand is NewBrand for stopping one hold alone.
func NewRequestBrand() uint32 { return requestPrefix | rand.Uint32()&brandMask }

func byLockspace(stopper uint32) bool { return stopper&^brandMask == lockspacePrefix }
func byRequest(stopper uint32) bool   { return stopper&^brandMask == requestPrefix }

// A request stops a single job, and those are numbered apart from the others.
const requestJobs = 1<<jobBits - 1 - brandMask

func requestJob(stopper uint32) job { return job(requestJobs + stopper&brandMask) }

// jobUnder names the job that begins at a process. A daemon and its guard must agree on it.
func jobUnder(id proc.ID) job { return 1 + job((uint64(id.PID)+id.Start*7919)%(requestJobs-1)) }

// crowdOf stands, in a pin, for every job that a lockspace has branded.
func crowdOf(stopper uint32) job { return 1 + job(stopper&brandMask) }

func brandOf(pid int) brand {
	hard := proc.LockLimit(pid)
	b := brand{stopper: uint32(hard >> 32), authority: uint32(hard)}
	switch {
	case byRequest(b.stopper):
		b.job = requestJob(b.stopper)
	case !byLockspace(b.stopper):
		return brand{}
	default:
		if soft := softLimit(pid); soft>>32 == jobPrefix {
			b.job = job(soft % (1 << jobBits))
		}
	}
	return b
}

// softLimit returns 0 if it cannot tell.
func softLimit(pid int) uint64 {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == unix.EPERM {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/limits", pid))
		_, rest, _ := strings.Cut(string(text), "Max file locks")
		_, _ = fmt.Sscan(rest, &limit.Cur)
	}
	return limit.Cur
}

// apply needs CAP_SYS_RESOURCE for another user's process. Without a brand, only
// scans follow its children.
func (b brand) apply(pid int) {
	limit := unix.Rlimit{Cur: jobPrefix<<32 | uint64(b.job), Max: uint64(b.stopper)<<32 | uint64(b.authority)}
	_ = unix.Prlimit(pid, unix.RLIMIT_LOCKS, &limit, nil)
}
