package rig

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Terminal is a pseudo-terminal. A job that opens Path makes it its own.
type Terminal struct {
	Path string

	t      testing.TB
	master *os.File
	screen string
}

// NewTerminal returns a terminal that lasts until the test ends.
func NewTerminal(t testing.TB) *Terminal {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	Must(t, err)
	Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	Must(t, err)
	screen, err := os.Create(filepath.Join(Dir(t), "screen"))
	Must(t, err)
	p := &Terminal{Path: fmt.Sprint("/dev/pts/", number), t: t, master: os.NewFile(uintptr(fd), "ptmx"), screen: screen.Name()}
	// Reading the master fails while nobody has the other side open.
	slave, err := os.OpenFile(p.Path, os.O_RDWR|unix.O_NOCTTY, 0)
	Must(t, err)
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(screen, p.master) // it ends with the close below
	}()
	t.Cleanup(func() {
		p.master.Close()
		<-copied
		slave.Close()
		screen.Close()
		if t.Failed() {
			t.Logf("the terminal shows:\n%s", Read(p.screen))
		}
	})
	return p
}

// Type presses keys.
func (p *Terminal) Type(keys string) *Terminal {
	p.t.Helper()
	_, err := p.master.WriteString(keys)
	Must(p.t, err)
	return p
}

// Await waits until the terminal has shown the words.
func (p *Terminal) Await(words string) {
	p.t.Helper()
	Eventually(p.t, "the terminal shows "+words, func() bool { return strings.Contains(Read(p.screen), words) })
}
