package job

import (
	"encoding/gob"
	"os"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"golang.org/x/sys/unix"
)

type kind int

const (
	// To the supervisor.
	start  kind = iota + 1 // run Command
	pass                   // pass on Signal
	stop                   // stop the job
	record                 // the job has ended with ExitStatus, and the mount is answering
	unlock                 // likewise, and it is time to release
	// From the supervisor.
	starting   // nothing of the job exists before this
	terminated // it got SIGTERM, which may be leasefs's
	leftBehind // the command has ended, and other processes have not
	ended      // all have, with Status, or none started for Errno
)

type message struct {
	Kind       kind
	Program    string
	Command    []string
	Grace      time.Duration
	Signal     syscall.Signal
	Status     syscall.WaitStatus
	Errno      syscall.Errno
	ExitStatus uint8
}

// exitStatus is that of a job that has ended, as a shell would give it.
func (m message) exitStatus() uint8 {
	switch {
	case m.Errno == syscall.ENOENT:
		return exit.NoCommand
	case m.Errno != 0:
		return exit.CannotRun
	case m.Status.Signaled():
		return exit.Signal + uint8(m.Status.Signal())
	}
	return uint8(m.Status.ExitStatus())
}

// link joins the first process and the supervisor. Each learns of the other's death
// when received is closed.
type link struct {
	fd       int
	encoder  *gob.Encoder
	received chan message
}

func newLink(fd int) *link {
	file := os.NewFile(uintptr(fd), "link")
	l := &link{fd: fd, encoder: gob.NewEncoder(file), received: make(chan message)}
	go func() {
		defer close(l.received)
		for decoder := gob.NewDecoder(file); ; {
			var m message
			if decoder.Decode(&m) != nil {
				return
			}
			l.received <- m
		}
	}()
	return l
}

// send ignores errors: a peer that has gone shows in received.
func (l *link) send(m message) { _ = l.encoder.Encode(m) }

// close returns when the other end has been closed too.
func (l *link) close() {
	_ = unix.Shutdown(l.fd, unix.SHUT_WR)
	for range l.received {
	}
}
