package holders

import (
	"hash/crc32"
	"regexp"
	"strings"

	"github.com/leasefs/leasefs/fs/internal/fence/births"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// origin is what a process passes on to its children, and they can hardly shed.
type origin struct {
	cgroup, service uint32                 // checksums; 0 is for no service
	limits          [len(tagLimits)]uint64 // the hard ones
}

// inService matches the last of a process's cgroups, unless a scope or a slice comes after the service.
var inService = regexp.MustCompile(`([^\n]*\.service)(/[^.\n]*)?\n$`)

func originIn(cgroup string) *origin {
	o := &origin{cgroup: crc32.ChecksumIEEE([]byte(cgroup)), limits: [...]uint64{unix.RLIM_INFINITY, unix.RLIM_INFINITY}}
	last := cgroup[strings.LastIndexByte(strings.TrimSuffix(cgroup, "\n"), '\n')+1:] // for speed
	if match := inService.FindStringSubmatch(last); match != nil {
		o.service = crc32.ChecksumIEEE([]byte(match[1])) | 1
	}
	return o
}

func readOrigin(pid int) *origin {
	o := originIn(proc.Cgroup(pid))
	for i, resource := range tagLimits {
		o.limits[i] = proc.Limit(pid, resource).Max
	}
	return o
}

// takerOrigin is noted at the grant, since the taker may have exited by the time that it is needed.
type takerOrigin struct {
	origin
	tagAt     int       // which of its limits has the tag
	ancestors [32]int32 // the nearest; only its parent where births tell more
}

// note follows the tagging, which sets tagAt.
func (o *takerOrigin) note(taker proc.Process, tag Tag) {
	o.origin = *originIn(proc.Cgroup(taker.PID))
	o.limits[o.tagAt] = uint64(tag)
	o.ancestors[0] = int32(taker.Parent)
	for i := 1; i < len(o.ancestors) && o.ancestors[i-1] > 1 && births.Watch() != nil; i++ {
		status, _ := proc.ReadStatus(int(o.ancestors[i-1])) // unlike proc.Read it cannot hang
		o.ancestors[i] = int32(status.Process().Parent)
	}
}
