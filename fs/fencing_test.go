package fs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/watchdog"
	"github.com/leasefs/leasefs/lease"
)

// So many lockspaces at work on a real mount would starve the other tests.
func TestWatchdogServesAtMost256Lockspaces(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "leases.img")
	if _, err := lease.Format(t.Context(), path, "jobs", lease.FormatOptions{NewFile: true}); err != nil {
		t.Fatal(err)
	}
	ls, err := lease.Open(path, lease.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer ls.Close()
	config := Lockspace{Lockspace: ls, Join: &lease.JoinOptions{HostName: "here", FenceTimeout: time.Minute}}
	f := newFileSystem(slices.Repeat([]Lockspace{config}, 256), Options{})
	want := func(what string, got, want error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", what, got, want)
		}
	}
	missing := filepath.Join(dir, "watchdog")
	want("a start with 256 gets as far as the device", f.openWatchdog(t.Context(), missing), os.ErrNotExist)
	late := f.addSpace(config)
	want("a start with 257", f.openWatchdog(t.Context(), missing), lease.ErrInvalid)
	want("the 257th without a watchdog", late.checkJoin(), nil)

	f.watchdog = new(watchdog.Watchdog)
	want("the 256th", f.spaces[255].checkJoin(), nil)
	want("the 257th", late.checkJoin(), lease.ErrInvalid)
	f.spaces = slices.Delete(f.spaces, 7, 8)
	want("one that comes after another has gone", f.addSpace(config).checkJoin(), nil)
}
