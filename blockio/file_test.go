package blockio

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const patience = time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFile(t *testing.T, content []byte) *File {
	path := filepath.Join(t.TempDir(), "storage")
	must(t, os.WriteFile(path, content, 0o600))
	f, err := Open(path, ReadWrite)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func filled(b byte) []byte { return bytes.Repeat([]byte{b}, 4096) }

func TestIOIsDirectAndSynchronous(t *testing.T) {
	f := newFile(t, nil)
	flags, err := unix.FcntlInt(f.file.Fd(), unix.F_GETFL, 0)
	if want := unix.O_DIRECT | unix.O_DSYNC; err != nil || flags&want != want {
		t.Errorf("flags are %#o, %v", flags, err)
	}
	got := make([]byte, 4097)[1:] // the caller's memory need not be aligned
	must(t, errors.Join(f.Write(filled(7), 8192, patience), f.Read(got, 8192, patience)))
	if !bytes.Equal(got, filled(7)) {
		t.Error("read other bytes than were written")
	}
	for _, off := range []int64{1, -4096} {
		if err := f.Write(filled(1), off, patience); !errors.Is(err, unix.EINVAL) {
			t.Errorf("a write at %d gave %v", off, err)
		}
	}
}

func TestShortFileReadsAsWhatThereIs(t *testing.T) {
	f, got := newFile(t, []byte("abc")), filled(9)
	err := f.Read(got, 0, patience)
	if want := append([]byte("abc"), make([]byte, 4093)...); !errors.Is(err, ErrPastEnd) || !bytes.Equal(got, want) {
		t.Errorf("got %v and %q", err, got[:8])
	}
}

// hang makes transfers at offset 0 wait until the result is called.
func hang(f *File) (resume func()) {
	gate := make(chan struct{})
	f.syscall = func(t *transfer) error {
		if t.off == 0 {
			<-gate
		}
		return f.transfer(t)
	}
	return func() {
		close(gate)
		for stuck := 1; stuck > 0; time.Sleep(time.Millisecond) {
			f.mu.Lock()
			stuck = len(f.stuck)
			f.mu.Unlock()
		}
	}
}

func TestTimedOutWriteKeepsItsSectorsAndItsBytes(t *testing.T) {
	f, p := newFile(t, nil), filled(1)
	resume := hang(f)
	if err := f.Write(p, 0, time.Millisecond); !errors.Is(err, ErrTimeout) {
		t.Fatalf("got %v", err)
	}
	clear(p)
	if err := f.Write(filled(2), 0, patience); !errors.Is(err, ErrPending) {
		t.Errorf("a second write gave %v", err)
	}
	if !f.Pending(4095, 1) || f.Pending(4096, 4096) {
		t.Error("the reservation is not the write's range")
	}
	for range 10 {
		must(t, f.Write(filled(3), 4096, patience)) // would take the buffer if it were free
	}
	resume()
	if must(t, f.Read(p, 0, patience)); !bytes.Equal(p, filled(1)) || f.Pending(0, 4096) {
		t.Errorf("the late write stored %d, pending %v", p[0], f.Pending(0, 4096))
	}
}

func TestTimedOutReadLeavesTheCallersMemoryAlone(t *testing.T) {
	f, p := newFile(t, filled(1)), filled(2)
	resume := hang(f)
	if err := f.Read(p, 0, time.Millisecond); !errors.Is(err, ErrTimeout) || f.Pending(0, 4096) {
		t.Errorf("got %v, pending %v", err, f.Pending(0, 4096))
	}
	if resume(); !bytes.Equal(p, filled(2)) {
		t.Error("the late read reached the caller")
	}
}

func TestBuffersAreAligned(t *testing.T) {
	var pool bufferPool
	for _, size := range []int{512, 4096, 4608, 1 << 20, 512} {
		b := pool.get(size)
		if len(b.bytes) != size || uintptr(unsafe.Pointer(&b.bytes[0]))%4096 != 0 {
			t.Errorf("asked for %d bytes, got %d at %p", size, len(b.bytes), b.bytes)
		}
		pool.put(b)
	}
}

func TestStagedFileAppearsWholeAndReplacesNothing(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "new")
	first, err := Stage(path)
	must(t, err)
	second, err := Stage(path)
	must(t, err)
	must(t, first.Write(filled(1), 0, patience))
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("before Publish: %v", err)
	}
	must(t, first.Publish())
	if err := second.Publish(); !errors.Is(err, os.ErrExist) {
		t.Errorf("the second Publish gave %v", err)
	}
	must(t, errors.Join(first.Close(), second.Close()))
	entries, _ := os.ReadDir(dir)
	if content, _ := os.ReadFile(path); len(entries) != 1 || !bytes.Equal(content, filled(1)) {
		t.Errorf("the directory has %v", entries)
	}
}
