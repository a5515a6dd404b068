package births

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ringSize holds 2048 forks with their exits. It is locked memory, of which a container has little.
const ringSize = 128 << 10

// ring is where the kernel reports the forks on one processor; see perf_event_open(2).
type ring struct {
	fd     int
	memory []byte
	ahead  time.Duration // our clock, of the kernel's
}

// clockOffset is that of our time namespace, of which reports know nothing.
func clockOffset() time.Duration {
	text, _ := os.ReadFile("/proc/self/timens_offsets") // a kernel without it has none
	_, line, _ := strings.Cut(string(text), "boottime")
	var seconds, nanoseconds time.Duration
	_, _ = fmt.Sscan(line, &seconds, &nanoseconds)
	return seconds*time.Second + nanoseconds
}

type fork struct {
	parent, child int
	at            time.Duration
}

func openRing(cpu, size int) (ring, error) {
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Size: unix.PERF_ATTR_SIZE_VER3,
		Bits:    unix.PerfBitTask | unix.PerfBitWatermark | unix.PerfBitUseClockID,
		Clockid: unix.CLOCK_BOOTTIME, Wakeup: uint32(size / 16), Read_format: unix.PERF_FORMAT_TOTAL_TIME_ENABLED,
	}
	fd, err := unix.PerfEventOpen(&attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return ring{}, err
	}
	memory, err := unix.Mmap(fd, 0, os.Getpagesize()+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		unix.Close(fd)
	}
	return ring{fd, memory, clockOffset()}, err
}

// take returns the forks of processes that came before a time, and makes room for more.
// If the kernel has run out of that, it was no sooner than last.
func (r ring) take(before time.Duration) (forks []fork, last time.Duration, full bool) {
	const longestRecord = 64
	page, data := (*unix.PerfEventMmapPage)(unsafe.Pointer(&r.memory[0])), r.memory[os.Getpagesize():]
	size, first, tail := uint64(len(data)), page.Data_tail, page.Data_tail
	// A record can wrap around, but not within 8 bytes.
	word := func(i uint64) []byte { return data[(tail+8*i)%size:] }
	order := binary.NativeEndian
	for head := atomic.LoadUint64(&page.Data_head); tail < head; tail += uint64(order.Uint16(word(0)[6:])) {
		if order.Uint32(word(0)) != unix.PERF_RECORD_FORK {
			continue
		}
		f := fork{child: int(order.Uint32(word(1))), parent: int(order.Uint32(word(1)[4:])), at: r.ahead + time.Duration(order.Uint64(word(3)))}
		if f.at >= before {
			break
		}
		last = f.at
		// Those outside our PID namespace show as 0.
		if thread := int(order.Uint32(word(2))); thread == f.child && f.child != 0 {
			forks = append(forks, f)
		}
	}
	atomic.StoreUint64(&page.Data_tail, tail)
	return forks, last, atomic.LoadUint64(&page.Data_head)-first > size-2*longestRecord
}

// age is a reading that changes for as long as the ring works.
func (r ring) age() (reading [16]byte) {
	_, _ = unix.Read(r.fd, reading[:]) // a failure reads as no change
	return reading
}

// rings has one for each processor that is online.
type rings struct {
	size  int // of each
	byCPU map[int]ring
	cpus  int // that there can be; 0 until that is known
}

func (rs *rings) openMissing() (opened bool, err error) {
	if rs.byCPU == nil {
		rs.byCPU = map[int]ring{}
	}
	for cpu := 0; cpu < rs.cpus || rs.cpus == 0; cpu++ {
		if _, have := rs.byCPU[cpu]; have {
			continue
		}
		switch r, err := openRing(cpu, rs.size); {
		case err == nil:
			rs.byCPU[cpu], opened = r, true
		case err == unix.EINVAL && rs.cpus == 0 && len(rs.byCPU) > 0:
			rs.cpus = cpu
		case err != unix.ENODEV: // which is for one that is offline
			return opened, err
		}
	}
	return opened, nil
}

// stopped returns the processors whose rings get no reports any more.
func (rs *rings) stopped() []int {
	const coarsestTick = 10 * time.Millisecond
	ages := map[int][16]byte{}
	for cpu, r := range rs.byCPU {
		ages[cpu] = r.age()
	}
	works := func(cpu int, age [16]byte) bool { return rs.byCPU[cpu].age() != age }
	if maps.DeleteFunc(ages, works); len(ages) > 0 {
		time.Sleep(2 * coarsestTick)
		maps.DeleteFunc(ages, works)
	}
	return slices.Collect(maps.Keys(ages))
}

func (rs *rings) close(cpus ...int) {
	for _, cpu := range cpus {
		_ = unix.Munmap(rs.byCPU[cpu].memory) // it was mapped
		unix.Close(rs.byCPU[cpu].fd)
		delete(rs.byCPU, cpu)
	}
}

func (rs *rings) closeAll() { rs.close(slices.Collect(maps.Keys(rs.byCPU))...) }

func (rs *rings) pollSet() (set []unix.PollFd) {
	for _, r := range rs.byCPU {
		set = append(set, unix.PollFd{Fd: int32(r.fd), Events: unix.POLLIN})
	}
	return set
}
