package logs

import (
	"bytes"
	"fmt"
	"io"
	"log/syslog"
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

// priority finds a line's level, which is its second field in text and in JSON.
func priority(line []byte) syslog.Priority {
	head, _, _ := bytes.Cut(line, []byte("msg"))
	switch {
	case bytes.Contains(head, []byte("ERROR")):
		return syslog.LOG_ERR
	case bytes.Contains(head, []byte("WARN")):
		return syslog.LOG_WARNING
	}
	return syslog.LOG_INFO
}

// syslogSink connects when it can: at boot, syslog may start after us.
type syslogSink struct {
	writer *syslog.Writer
}

func (s *syslogSink) Write(line []byte) (n int, err error) {
	if s.writer == nil {
		if s.writer, err = syslog.New(syslog.LOG_DAEMON, "leasefs"); err != nil {
			return 0, err
		}
	}
	send := s.writer.Info
	switch priority(line) {
	case syslog.LOG_ERR:
		send = s.writer.Err
	case syslog.LOG_WARNING:
		send = s.writer.Warning
	}
	return len(line), send(string(line))
}

// journalSink begins each line with its priority, which the journal takes off again.
type journalSink struct{ stream io.Writer }

func (s journalSink) Write(line []byte) (int, error) {
	_, err := fmt.Fprintf(s.stream, "<%d>%s", priority(line), line)
	return len(line), err
}
