package blockio

import (
	"math/bits"
	"slices"
	"sync"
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
	huge  *hugePool // that it is from, if any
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
	if huge := hugePoolFor(size); huge != nil {
		if b := huge.get(); b != nil {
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
	if b.huge != nil {
		b.huge.put(b)
	} else {
		p.classes[b.class].Put(b)
	}
}

const hugePage = 2 << 20

// hugePool has buffers within huge pages, where the kernel gives those. A read into one is
// a single segment for the device, and up to several times as fast. They are kept for
// good, so the whole process has few.
type hugePool struct {
	size int // of each buffer

	mu    sync.Mutex
	free  []*buffer
	pages int // that it may still take
}

var smallBuffers, largeBuffers = &hugePool{size: 64 << 10, pages: 1}, &hugePool{size: hugePage, pages: 2}

// hugePoolFor returns nil for a size that would waste most of a large buffer.
func hugePoolFor(size int) *hugePool {
	switch {
	case size <= smallBuffers.size:
		return smallBuffers
	case size > hugePage/8 && size <= hugePage:
		return largeBuffers
	}
	return nil
}

// get returns nil if all are in use.
func (p *hugePool) get() *buffer {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 && p.pages > 0 {
		p.pages--
		p.grow()
	}
	if len(p.free) == 0 {
		return nil
	}
	b := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	return b
}

func (p *hugePool) grow() {
	raw, err := unix.Mmap(-1, 0, 2*hugePage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return
	}
	page := alignedPart(raw, hugePage, hugePage)
	_ = unix.Madvise(page, unix.MADV_HUGEPAGE) // small pages work too
	for part := range slices.Chunk(page, p.size) {
		p.free = append(p.free, &buffer{bytes: part, huge: p})
	}
}

func (p *hugePool) put(b *buffer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, b)
}

func aligned(size int) []byte {
	return alignedPart(make([]byte, size+memoryAlign), size, memoryAlign)
}

func alignedPart(raw []byte, size int, to uintptr) []byte {
	skip := int(-uintptr(unsafe.Pointer(&raw[0])) % to)
	return raw[skip : skip+size : skip+size]
}
