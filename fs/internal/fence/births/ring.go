package births

import (
	"encoding/binary"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ringSize holds 1024 forks with their exits.
const ringSize = 64 << 10

// ring is where the kernel reports the forks on one processor; see perf_event_open(2).
type ring struct {
	fd     int
	memory []byte
}

type fork struct {
	parent, child int
	at            time.Duration
}

func openRing(cpu int) (ring, error) {
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Size: unix.PERF_ATTR_SIZE_VER3,
		Bits:    unix.PerfBitTask | unix.PerfBitWatermark | unix.PerfBitUseClockID,
		Clockid: unix.CLOCK_BOOTTIME, Wakeup: ringSize / 8,
	}
	fd, err := unix.PerfEventOpen(&attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return ring{}, err
	}
	memory, err := unix.Mmap(fd, 0, os.Getpagesize()+ringSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		unix.Close(fd)
	}
	return ring{fd, memory}, err
}

// isFull reports whether the kernel may have dropped a record for want of room.
func (r ring) isFull() bool {
	const longestRecord = 64
	page := (*unix.PerfEventMmapPage)(unsafe.Pointer(&r.memory[0]))
	return atomic.LoadUint64(&page.Data_head)-page.Data_tail > ringSize-2*longestRecord
}

// take appends the forks of processes that came before a time, and makes room for more.
func (r ring) take(forks []fork, before time.Duration) []fork {
	page, data := (*unix.PerfEventMmapPage)(unsafe.Pointer(&r.memory[0])), r.memory[os.Getpagesize():]
	tail := page.Data_tail
	// A record can wrap around, but not within 8 bytes.
	word := func(i uint64) []byte { return data[(tail+8*i)%ringSize:] }
	order := binary.NativeEndian
	for head := atomic.LoadUint64(&page.Data_head); tail < head; tail += uint64(order.Uint16(word(0)[6:])) {
		if order.Uint32(word(0)) != unix.PERF_RECORD_FORK {
			continue
		}
		f := fork{child: int(order.Uint32(word(1))), parent: int(order.Uint32(word(1)[4:])), at: time.Duration(order.Uint64(word(3)))}
		if f.at >= before {
			break
		}
		// Those outside our PID namespace show as 0.
		if thread := int(order.Uint32(word(2))); thread == f.child && f.child != 0 {
			forks = append(forks, f)
		}
	}
	atomic.StoreUint64(&page.Data_tail, tail)
	return forks
}
