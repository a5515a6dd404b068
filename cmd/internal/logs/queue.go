package logs

import (
	"bytes"
	"io"
	"sync/atomic"
)

const backlog = 4096 // lines

// queue drops lines rather than wait for its sink.
type queue struct {
	lines   chan []byte // nil ends it
	dropped atomic.Uint64
	done    chan struct{}
}

func newQueue(sink io.Writer, report func(dropped uint64)) *queue {
	q := &queue{lines: make(chan []byte, backlog), done: make(chan struct{})}
	go func() {
		defer close(q.done)
		for line := <-q.lines; line != nil; line = <-q.lines {
			_, _ = sink.Write(line) // there is nowhere to tell of a failure
			if len(q.lines) == 0 && q.dropped.Load() > 0 {
				report(q.dropped.Swap(0))
			}
		}
	}()
	return q
}

func (q *queue) Write(line []byte) (int, error) {
	select {
	case q.lines <- bytes.Clone(line):
	default:
		q.dropped.Add(1)
	}
	return len(line), nil
}
