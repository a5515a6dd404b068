package holders

import (
	"hash/crc32"
	"os"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// Tag is a number in a hard resource limit that Linux does not enforce, so every
// descendant inherits it whatever it does next. Such a limit can only be lowered,
// so tags count down with the time. Odd ones stand for nothing.
//
//	01 | user: 9 bits | microseconds, inverted: 53 bits
type Tag uint64

const (
	timeBits = 53
	userBits = 9
)

// tagLimits are two so that root's mounts and a user's can each have one.
var tagLimits = [...]int{unix.RLIMIT_LOCKS, unix.RLIMIT_RSS}

func isTag(limit uint64) bool { return limit>>(timeBits+userBits) == 1 }

// prefixOf returns the high bits of the tags that are recorded in a directory.
func prefixOf(dir string) uint64 {
	user := uint64(crc32.ChecksumIEEE([]byte(dir)))%(1<<userBits)&^1 | uint64(min(os.Geteuid(), 1))
	return 1<<userBits | user
}

func tagForNow(prefix uint64) Tag {
	return Tag(prefix<<timeBits | ^uint64(2*time.Now().UnixMicro())%(1<<timeBits)&^1)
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
func ShedTags() {
	for _, resource := range tagLimits {
		if limit := proc.Limit(os.Getpid(), resource).Max; isTag(limit) {
			limit = (limit - 1) | 1
			_ = unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: limit}) // lowering cannot fail
		}
	}
}
