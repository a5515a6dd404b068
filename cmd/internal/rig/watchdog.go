package rig

import (
	"context"
	"encoding/binary"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Watchdog is a file that behaves as a Linux watchdog device does, and resets nothing.
type Watchdog struct {
	gofs.Inode
	Path string

	mu         sync.Mutex
	least      time.Duration // the shortest timeout that it takes
	options    uint32
	ipmi       bool
	timeout    time.Duration
	open       bool
	mayStop    bool      // "V" was written
	deadline   time.Time // zero while it is stopped
	firstReset time.Time
}

// NewWatchdog returns a stopped watchdog with the given WDIOF options.
func NewWatchdog(t testing.TB, least time.Duration, options uint32) *Watchdog {
	t.Helper()
	w := &Watchdog{least: least, options: options, timeout: time.Minute}
	w.Path = serveFile(t, w)
	return w
}

// NewIPMIWatchdog returns one that, like Linux's IPMI driver, goes on when it is
// closed without warning although it lists no options.
func NewIPMIWatchdog(t testing.TB) *Watchdog {
	t.Helper()
	w := &Watchdog{least: time.Second, ipmi: true, timeout: 10 * time.Second}
	w.Path = serveFile(t, w)
	return w
}

// State returns when it would first have reset the machine, if it would have by
// now, and when it next will: zero if it is stopped.
func (w *Watchdog) State() (reset, deadline time.Time) {
	defer w.enter()()
	return w.firstReset, w.deadline
}

func (w *Watchdog) enter() (leave func()) {
	w.mu.Lock()
	if w.firstReset.IsZero() && !w.deadline.IsZero() && time.Now().After(w.deadline) {
		w.firstReset = w.deadline
	}
	return w.mu.Unlock
}

func (w *Watchdog) feed() { w.deadline = time.Now().Add(w.timeout) }

func (w *Watchdog) Open(context.Context, uint32) (gofs.FileHandle, uint32, syscall.Errno) {
	defer w.enter()()
	if w.open {
		return nil, 0, syscall.EBUSY
	}
	w.open, w.mayStop = true, false
	w.feed()
	// go-fuse calls Release only for a handle that is not nil.
	return struct{}{}, fuse.FOPEN_DIRECT_IO | fuse.FOPEN_NOFLUSH, 0
}

func (w *Watchdog) Write(_ context.Context, _ gofs.FileHandle, data []byte, _ int64) (uint32, syscall.Errno) {
	defer w.enter()()
	w.mayStop = string(data) == "V"
	w.feed()
	return uint32(len(data)), 0
}

func (w *Watchdog) Release(context.Context, gofs.FileHandle) syscall.Errno {
	defer w.enter()()
	w.open = false
	if w.feed(); w.mayStop || w.options&unix.WDIOF_MAGICCLOSE == 0 && !w.ipmi {
		w.deadline = time.Time{}
	}
	return 0
}

func (w *Watchdog) Ioctl(_ context.Context, _ gofs.FileHandle, cmd uint32, _ uint64, in, out []byte) (int32, syscall.Errno) {
	defer w.enter()()
	clear(out)
	switch cmd {
	case unix.WDIOC_GETSUPPORT:
		binary.NativeEndian.PutUint32(out, w.options)
		if w.ipmi {
			copy(out[8:], "IPMI")
		}
	case unix.WDIOC_KEEPALIVE:
		w.feed()
	case unix.WDIOC_SETTIMEOUT:
		w.timeout = max(w.least, time.Duration(binary.NativeEndian.Uint32(in))*time.Second)
		w.feed()
		fallthrough
	case unix.WDIOC_GETTIMEOUT:
		binary.NativeEndian.PutUint32(out, uint32(w.timeout/time.Second))
	default:
		return 0, syscall.ENOTTY
	}
	return 0, 0
}

// StartWdmd runs Debian's wdmd on the watchdog, in a namespace where no real one
// can be opened. It returns a script for StartMountBy that reaches it.
func (w *Watchdog) StartWdmd(t testing.TB) (daemon *Job, script string) {
	t.Helper()
	NeedProgram(t, "wdmd")
	run := Dir(t)
	daemon = Start(t, `exec unshare -m sh -ec '
		for real in /dev/watchdog*; do [ ! -e "$real" ] || mount --bind /dev/null "$real"; done
		mount -t tmpfs none /dev/shm; mount --bind "$0" /run
		exec wdmd -D -H 0 -S 0 -G root -w "$1"' "$@"`, run, w.Path)
	daemon.await("wdmd is feeding", func() bool {
		_, deadline := w.State()
		return daemon.Running() && !deadline.IsZero() && unix.Access(run+"/wdmd/wdmd.sock", unix.F_OK) == nil
	})
	return daemon, Binding(run, "/run")
}

// Binding returns a script for StartMountBy, whose daemon sees dir at another path.
func Binding(dir, at string) string {
	return `exec unshare -m sh -ec 'mount --bind "$0" ` + at + `; exec "$LEASEFS" "$@"' ` + dir + ` "$@"`
}

// StartNewerWdmd stands in for a wdmd after 3.8.5, which answers OPEN_WATCHDOG with
// opened and STATUS with 60 s. It returns a script for StartMountBy that reaches it.
func StartNewerWdmd(t testing.TB, opened uint32) (script string) {
	t.Helper()
	const status, openWatchdog = 5, 7
	run := Dir(t)
	Must(t, os.Mkdir(run+"/wdmd", 0o755))
	listener, err := net.Listen("unix", run+"/wdmd/wdmd.sock")
	Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		var m struct {
			Magic, Cmd, Len, Flags, TestInterval, FireTimeout uint32
			Rest                                              [152]byte
		}
		for binary.Read(conn, binary.NativeEndian, &m) == nil {
			if fire, answered := map[uint32]uint32{status: 60, openWatchdog: opened}[m.Cmd]; answered {
				m.TestInterval, m.FireTimeout = 1, fire
				_ = binary.Write(conn, binary.NativeEndian, m) // the next read fails too
			}
		}
	}()
	return Binding(run, "/run")
}
