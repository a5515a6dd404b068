package fence

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/watchdog"
	"github.com/leasefs/leasefs/lease"
)

// So many lockspaces at work on a real mount would starve the other tests.
func TestWatchdogServesAtMost256Lockspaces(t *testing.T) {
	want := func(what string, got, want error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", what, got, want)
		}
	}
	numbered := func(n int) Lockspace {
		return Lockspace{Number: n, IOTimeout: 10 * time.Second, FenceTimeout: time.Minute}
	}
	m, missing := &Machine{runDir: t.TempDir()}, filepath.Join(t.TempDir(), "watchdog")
	arm := func(lockspaces int) error {
		return m.Arm(t.Context(), missing, lockspaces, []Lockspace{numbered(0)}, nil)
	}
	want("a start with 256 gets as far as the device", arm(256), os.ErrNotExist)
	want("a start with 257", arm(257), lease.ErrInvalid)
	want("the 257th without a watchdog", m.Fits(numbered(256)), nil)

	m.watchdog = new(watchdog.Watchdog)
	want("the 256th", m.Fits(numbered(255)), nil)
	want("the 257th", m.Fits(numbered(256)), lease.ErrInvalid)
}
