package blockio

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// memoryAlign satisfies O_DIRECT on every supported sector size.
const memoryAlign = 4096

// buffer is aligned memory. The kernel only ever sees these, so a call that is
// stuck cannot touch its caller's memory after the deadline.
type buffer struct {
	bytes []byte
	class int
}

// bufferPool keeps buffers in size classes.
type bufferPool struct {
	classes [4 * bits.UintSize]sync.Pool
}

// classOf rounds a size up, by a quarter at most: a burst of calls has a buffer each.
func classOf(size int) (class, room int) {
	last := max(size, memoryAlign) - 1
	shift := bits.Len(uint(last)) - 3
	return 4*shift + last>>shift - 4, (last>>shift + 1) << shift
}

func (p *bufferPool) get(size int) *buffer {
	if size > hugePage/8 && size <= hugePage {
		if b := hugeBuffers.get(); b != nil {
			b.bytes = b.bytes[:size]
			return b
		}
	}
	class, room := classOf(size)
	b, ok := p.classes[class].Get().(*buffer)
	if !ok {
		b = &buffer{bytes: aligned(room), class: class}
	}
	b.bytes = b.bytes[:size]
	return b
}

func (p *bufferPool) put(b *buffer) {
	if b.class == hugeClass {
		hugeBuffers.free <- b
	} else {
		p.classes[b.class].Put(b)
	}
}

const (
	hugePage  = 2 << 20
	hugeClass = -1
	// maxHuge limits them for the whole process, since they are kept for good.
	maxHuge = 2
)

// hugePool has buffers of one huge page each, where the kernel gives those. A
// read into one is a single segment for the device, and several times as fast.
type hugePool struct {
	free chan *buffer
	made atomic.Int32
}

var hugeBuffers = hugePool{free: make(chan *buffer, maxHuge)}

// get returns nil if all are in use.
func (p *hugePool) get() *buffer {
	select {
	case b := <-p.free:
		return b
	default:
	}
	if p.made.Load() >= maxHuge || p.made.Add(1) > maxHuge {
		return nil
	}
	raw, err := unix.Mmap(-1, 0, 2*hugePage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil
	}
	page := alignedPart(raw, hugePage, hugePage)
	_ = unix.Madvise(page, unix.MADV_HUGEPAGE) // small pages work too
	return &buffer{bytes: page, class: hugeClass}
}

func aligned(size int) []byte {
	return alignedPart(make([]byte, size+memoryAlign), size, memoryAlign)
}

func alignedPart(raw []byte, size int, to uintptr) []byte {
	skip := int(-uintptr(unsafe.Pointer(&raw[0])) % to)
	return raw[skip : skip+size : skip+size]
}
