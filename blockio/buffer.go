package blockio

import (
	"math/bits"
	"sync"
	"unsafe"
)

// memoryAlign satisfies O_DIRECT on every supported sector size.
const memoryAlign = 4096

// buffer is aligned memory. The kernel only ever sees these, so a call that is
// stuck cannot touch its caller's memory after the deadline.
type buffer struct {
	bytes []byte
	class int
}

// bufferPool keeps buffers in power-of-two size classes.
type bufferPool struct {
	classes [bits.UintSize]sync.Pool
}

func (p *bufferPool) get(size int) *buffer {
	class := bits.Len(uint(max(size, memoryAlign) - 1))
	b, ok := p.classes[class].Get().(*buffer)
	if !ok {
		b = &buffer{bytes: aligned(1 << class), class: class}
	}
	b.bytes = b.bytes[:size]
	return b
}

func (p *bufferPool) put(b *buffer) { p.classes[b.class].Put(b) }

func aligned(size int) []byte {
	raw := make([]byte, size+memoryAlign)
	skip := int(-uintptr(unsafe.Pointer(&raw[0])) % memoryAlign)
	return raw[skip : skip+size : skip+size]
}
