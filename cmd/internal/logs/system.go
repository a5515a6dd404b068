package logs

import (
	"bytes"
	"fmt"
	"io"
	"log/syslog"
)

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
