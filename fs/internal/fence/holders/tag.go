package holders

import (
	"hash/crc32"
	"os"
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// Tag is a number in a hard resource limit that Linux does not enforce, so every
// descendant inherits it whatever it does next. Such a limit can only be lowered,
// so tags count down with the time. A process leaves leases by stepping down from its tag.
//
//	01 | user: 9 bits | microseconds since the boot, inverted: 51 bits | step: 2 bits
type Tag uint64

const (
	timeBits = 53
	userBits = 9

	// tagStride leaves room below each tag for leaving its own lease, for its taker's
	// elders, and for leaving all leases.
	tagStride = 4
	leftOwn   = 3
	elder     = 2
	leftAll   = 1
)

// owner returns the tag whose entry tells where this one leads.
func (t Tag) owner() Tag { return (t + tagStride - elder) / tagStride * tagStride }

// tagLimits are two so that root's mounts and a user's can each have one.
var tagLimits = [...]int{unix.RLIMIT_LOCKS, unix.RLIMIT_RSS}

func isTag(limit uint64) bool { return limit>>(timeBits+userBits) == 1 }

// prefixOf returns the high bits of the tags that are recorded in a directory.
func prefixOf(dir string) uint64 {
	user := uint64(crc32.ChecksumIEEE([]byte(dir)))%(1<<userBits)&^1 | uint64(min(os.Geteuid(), 1))
	return 1<<userBits | user
}

func tagForNow(prefix uint64) Tag {
	return Tag(prefix<<timeBits | ^uint64(shared.Now().Microseconds())*tagStride%(1<<timeBits))
}

// time returns when the tag was made, since the boot.
func (t Tag) time() time.Duration {
	return time.Duration(^uint64(t)%(1<<timeBits)/tagStride) * time.Microsecond
}

// Cause is why holders are being stopped. It is how far their soft limit is below the tag.
type Cause uint32

const (
	Crash Cause = iota + 1
	Storage
	Request
	Unmount
)

func (c Cause) String() string { return [...]string{"", "crash", "storage", "request", "unmount"}[c] }

func causeIn(limit unix.Rlimit) Cause {
	if below := limit.Max - limit.Cur; isTag(limit.Max) && below <= uint64(Unmount) {
		return Cause(below)
	}
	return 0
}

// CauseOf returns why a process is being stopped, or 0.
func CauseOf(pid int) (cause Cause) {
	for _, resource := range tagLimits {
		cause = max(cause, causeIn(proc.Limit(pid, resource)))
	}
	return cause
}

// label is the limit in which a process has our tag, or could get it.
type label struct {
	resource int // -1 if both are in use
	tag      Tag // 0 if it has none
	cause    Cause
}

func labelOf(pid int, prefix uint64) label {
	free := label{resource: -1}
	for _, resource := range tagLimits {
		switch limit := proc.Limit(pid, resource); {
		case limit.Max>>timeBits == prefix:
			return label{resource, Tag(limit.Max), causeIn(limit)}
		case limit.Max == unix.RLIM_INFINITY && free.resource < 0:
			free.resource = resource
		}
	}
	return free
}

// ShedTags takes this process out of the job that started it. A daemon that was
// killed with that job would leave its own holders unguarded.
func ShedTags(runDir string) {
	// Without a tag to step down from, it would be taken for a job that has lost its own.
	if own := labelOf(os.Getpid(), prefixOf(runDir)); own.tag == 0 && own.resource >= 0 {
		tag := uint64(tagForNow(prefixOf(runDir)))
		_ = unix.Setrlimit(own.resource, &unix.Rlimit{Cur: tag, Max: tag}) // lowering a limit cannot fail
	}
	for _, resource := range tagLimits {
		stepDown(resource, leftAll)
	}
}

func hasShedTags(pid int) bool {
	return slices.ContainsFunc(tagLimits[:], func(resource int) bool {
		limit := proc.Limit(pid, resource).Max
		return isTag(limit) && limit%tagStride == leftAll
	})
}

// TakeForOthers comes before this process takes a lease. It returns what takes
// the process out of that lease again, and out of no other.
func TakeForOthers() (leave func()) {
	before := map[int]uint64{}
	for _, resource := range tagLimits {
		before[resource] = proc.Limit(os.Getpid(), resource).Max
	}
	return func() {
		for resource, was := range before {
			if proc.Limit(os.Getpid(), resource).Max != was {
				stepDown(resource, leftOwn)
			}
		}
	}
}

func stepDown(resource int, step uint64) {
	if limit := proc.Limit(os.Getpid(), resource).Max; isTag(limit) {
		limit = (limit-1)/tagStride*tagStride + step
		_ = unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: limit}) // it fails only if that is no step down
	}
}
