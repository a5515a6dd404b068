package lease

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// These tests have the native format on real files.

// small is a lockspace whose leases move after 10 s.
var small = FormatOptions{Format: Native, NewFile: true, Hosts: 4, Resources: 200, IOTimeout: time.Second, FenceTimeout: 2 * time.Second}

func diskPaths(t *testing.T, n int) (paths []string) {
	dir := t.TempDir()
	for i := range n {
		paths = append(paths, filepath.Join(dir, fmt.Sprint("disk", i)))
	}
	return paths
}

func nativeDisks(t *testing.T, n int) []string {
	t.Helper()
	paths := diskPaths(t, n)
	_, err := FormatDisks(background, paths, "jobs", small)
	must(t, err)
	return paths
}

func discoverOne(t *testing.T, paths ...string) *Lockspace {
	t.Helper()
	s, err := Discover(background, Sources{Paths: paths}, Options{})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s.Lockspaces()[0]
}

func joinDisks(t *testing.T, name string, paths ...string) onFiles {
	t.Helper()
	ls := discoverOne(t, paths...)
	h, err := ls.Join(background, JoinOptions{HostName: name})
	must(t, err)
	t.Cleanup(func() { h.Abandon(ErrNotJoined) })
	return onFiles{Host: h, ls: ls}
}

func (h onFiles) hold(t *testing.T, name string) *Lease {
	t.Helper()
	r, _, err := h.Create(background, name)
	must(t, err)
	l, err := h.Acquire(background, r, AcquireOptions{})
	must(t, err)
	return l
}

func (h onFiles) set(t *testing.T, name, value string) (token uint64) {
	t.Helper()
	l := h.hold(t, name)
	token = l.Token()
	must(t, errors.Join(l.SetValue([]byte(value)), l.Release()))
	return token
}

func (h onFiles) wantValue(t *testing.T, name, want string) {
	t.Helper()
	r, err := h.ls.Lookup(name)
	must(t, err)
	if got, err := h.ls.Value(r); string(got) != want || err != nil {
		t.Errorf("%s has %q, %v; want %q", name, got, err, want)
	}
}

func (h onFiles) wantHeld(t *testing.T, name string, by onFiles) {
	t.Helper()
	r, err := h.ls.Lookup(name)
	must(t, err)
	_, err = h.Acquire(background, r, AcquireOptions{NoWait: true})
	if held, _ := errors.AsType[*HeldError](err); held == nil || held.HostID != by.Health().ID {
		t.Errorf("a try at %s gave %v; want that host %d holds it", name, err, by.Health().ID)
	}
}

func wantError(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v; want %q, with %q", err, kind, words)
	}
}

func awaitThat(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatalf("never: %s", what)
		}
	}
}

func copyFile(t *testing.T, from, to string) {
	t.Helper()
	must(t, exec.Command("dd", "if="+from, "of="+to, "bs=1M", "conv=notrunc,fsync").Run())
}

func troubled(ls *Lockspace) (paths string) {
	for _, d := range ls.Disks() {
		if d.Problem != nil {
			paths += filepath.Base(d.Path)
		}
	}
	return paths
}

func TestNativeHostsExcludeEachOther(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 3, 5} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Parallel()
			paths := nativeDisks(t, n)
			var inside, last atomic.Int64
			var hosts sync.WaitGroup
			for i := range 3 {
				h := joinDisks(t, fmt.Sprint("host", i), append(paths[i%n:n:n], paths[:i%n]...)...)
				hosts.Go(func() {
					for range 30 {
						l := h.hold(t, "r")
						if inside.Add(1) != 1 || last.Swap(int64(l.Token())) >= int64(l.Token()) || l.Token() >= 1<<53 {
							t.Errorf("two holders, or token %d is out of order", l.Token())
						}
						value, err := h.ls.Value(l.Resource())
						must(t, errors.Join(err, l.SetValue(append(value, 'x'))))
						inside.Add(-1)
						must(t, l.Release())
					}
					must(t, h.Leave())
				})
			}
			hosts.Wait()
			joinDisks(t, "reader", paths...).wantValue(t, "r", strings.Repeat("x", 90))
		})
	}
}

func TestNativeNames(t *testing.T) {
	t.Parallel()
	paths := nativeDisks(t, 1)
	a, b := joinDisks(t, "a", paths...), joinDisks(t, "b", paths...)
	long := "d/e/" + strings.Repeat("n", 255)
	for _, dir := range []string{"d", "d/e"} {
		_, err := a.Mkdir(background, dir)
		must(t, err)
	}
	before := a.set(t, long, "old")
	a.set(t, ".dot", "")
	all, err := b.ls.Resources()
	must(t, err)
	if got := fmt.Sprint(all[0].Name(), all[1].IsDir(), all[2].Name(), all[3].Name() == long, len(all)); got != ".dottrued/etrue 4" {
		t.Errorf("the listing: %s", got)
	}
	for name, kind := range map[string]error{long + "n": ErrTooLong, "x/y": ErrNotFound, ".dot/y": ErrNotDirectory, "d//y": ErrInvalid, ".lvb": ErrInvalid, "d/..": ErrInvalid, "a\nb": ErrInvalid} {
		_, _, err := b.Create(background, name)
		wantError(t, err, kind, "")
	}
	_, err = b.Mkdir(background, "d")
	wantError(t, err, os.ErrExist, `"d"`)
	wantError(t, b.Rmdir(background, "d"), ErrNotEmpty, `"e"`)
	wantError(t, b.Delete(background, "d"), ErrIsDirectory, `"d"`)

	must(t, errors.Join(b.Delete(background, long), b.Rmdir(background, "d/e")))
	_, err = a.Acquire(background, all[3], AcquireOptions{})
	wantError(t, err, ErrNotFound, "")
	_, err = b.Mkdir(background, "d/e")
	must(t, err)
	l, err := b.CreateHeld(background, long, AcquireOptions{})
	must(t, err)
	a.wantHeld(t, long, b)
	if a.wantValue(t, long, ""); l.Token() <= before {
		t.Errorf("token %d follows %d", l.Token(), before)
	}
}

func TestNativeLockspaceHoldsAsManyAsItPromises(t *testing.T) {
	t.Parallel()
	paths, o := diskPaths(t, 1), small
	o.Resources = 5
	_, err := FormatDisks(background, paths, "jobs", o)
	must(t, err)
	h := joinDisks(t, "a", paths...)
	for i := range o.Resources {
		h.set(t, fmt.Sprint(i), "v")
	}
	_, _, err = h.Create(background, "more")
	wantError(t, err, ErrFull, "convert --resources")
	must(t, h.Delete(background, "0"))
	must(t, h.hold(t, "more").Release())
	h.wantValue(t, "more", "")
}

func TestFormatDisksRefusesBeforeWriting(t *testing.T) {
	t.Parallel()
	used, p := nativeDisks(t, 1)[0], diskPaths(t, 4)
	must(t, errors.Join(os.WriteFile(p[0], nil, 0o600), os.Link(p[0], p[3])))
	for words, paths := range map[string][]string{
		"2 disks": p[:2], "the same disk": {p[1], p[2], p[1]}, "are the same disk": {p[0], p[1], p[3]}, `holds lockspace "jobs"`: {p[0], p[1], used},
	} {
		if _, err := FormatDisks(background, paths, "new", small); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%v: %v", paths, err)
		}
	}
	left, _ := os.ReadDir(filepath.Dir(p[0]))
	if info, _ := os.Stat(p[0]); len(left) != 2 || info.Size() != 0 {
		t.Errorf("left behind: %v, and %d bytes", left, info.Size())
	}

	h := joinDisks(t, "a", used)
	for _, format := range []string{Native, Sanlock} {
		_, err := Format(background, used, "new", FormatOptions{Format: format, Force: true})
		wantError(t, err, ErrRefused, `("a") is using`)
	}
	must(t, h.Leave())
	_, err := Format(background, used, "new", FormatOptions{Format: Sanlock, Force: true})
	must(t, err)
}

func TestDiscoverNeedsMostDisksOfOneLockspace(t *testing.T) {
	t.Parallel()
	p, other, spare := nativeDisks(t, 3), nativeDisks(t, 3), diskPaths(t, 2)
	copyFile(t, p[0], spare[1])
	for words, paths := range map[string][]string{
		"needs 2 of its 3 disks": {p[0]}, "no such file": {p[0], spare[0]}, "different lockspaces": {p[0], p[1], other[2]},
		"one is a copy": {p[0], spare[1]}, "mount different lockspaces apart": {p[0], p[1], t.TempDir()}, "and has 1": {p[0], p[0]},
	} {
		if _, err := Discover(background, Sources{Paths: paths}, Options{}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%v: %v", paths, err)
		}
	}

	must(t, os.Rename(p[1], spare[0]))
	h := joinDisks(t, "a", p...)
	if h.set(t, "r", "v"); troubled(h.ls) != "disk1" {
		t.Errorf("the disks: %v", h.ls.Disks())
	}
	must(t, os.Rename(spare[0], p[1]))
	awaitThat(t, "the disk is back", func() bool { return troubled(h.ls) == "" })
	joinDisks(t, "b", filepath.Dir(p[0])).wantValue(t, "r", "v")
}

func TestEachDiskCanBeLostAndReplacedUnderAHolder(t *testing.T) {
	t.Parallel()
	p, fresh := nativeDisks(t, 3), diskPaths(t, 2)
	a, b := joinDisks(t, "a", p...), joinDisks(t, "b", p...)
	copyFile(t, p[2], fresh[1])
	a.set(t, "value", "v")
	held := a.hold(t, "r")
	for i, lose := range []func() (successor string){
		func() string { must(t, os.Remove(p[0])); return fresh[0] },
		func() string { must(t, os.Truncate(p[1], 0)); return p[1] },
		func() string { copyFile(t, fresh[1], p[2]); return p[2] },
	} {
		successor := lose()
		awaitThat(t, "both see which", func() bool { return troubled(a.ls)+troubled(b.ls) == strings.Repeat(filepath.Base(p[i]), 2) })
		b.wantHeld(t, "r", a)
		b.set(t, fmt.Sprint("during", i), "v")
		wantError(t, discoverOne(t, p...).Replace(background, p[(i+1)%3], successor+"x", nil), ErrInvalid, "replace a failed one first")
		must(t, discoverOne(t, p...).Replace(background, p[i], successor, nil))
		p[i] = successor
	}
	must(t, context.Cause(held.Context()))
	c := joinDisks(t, "c", p[1:]...)
	c.wantHeld(t, "r", a)
	for _, name := range []string{"value", "during0", "during1", "during2"} {
		c.wantValue(t, name, "v")
	}
}

func TestWipedDiskWithALateHeartbeatCanReplaceItself(t *testing.T) {
	t.Parallel()
	p := nativeDisks(t, 3)
	must(t, joinDisks(t, "a", p...).Leave())
	image, err := os.ReadFile(p[1])
	must(t, err)
	const label, heartbeats = 512, 12 * 512
	clear(image[:label])
	clear(image[label+heartbeats:])
	if image = image[:1<<17]; !slices.Contains(image, 'a') {
		t.Fatal("the heartbeat is not there")
	}
	image[1<<16] = 1
	must(t, os.WriteFile(p[1], image, 0o600))
	wantError(t, discoverOne(t, p[0], p[2]).Replace(background, p[1], p[1], nil), ErrRefused, "it has data at byte 65536")
	image[1<<16] = 0
	must(t, os.WriteFile(p[1], image, 0o600))
	must(t, discoverOne(t, p[0], p[2]).Replace(background, p[1], p[1], nil))
}

func TestRestoreOfTheOnlyDiskEndsItsHolders(t *testing.T) {
	t.Parallel()
	p, backup := nativeDisks(t, 1), diskPaths(t, 1)[0]
	a := joinDisks(t, "a", p...)
	a.set(t, "r", "old")
	copyFile(t, p[0], backup)
	l := a.hold(t, "r")
	token := l.Token()
	_, renewals := a.Renewals()
	awaitThat(t, "it has renewed", func() bool { _, now := a.Renewals(); return now > renewals+1 })
	copyFile(t, backup, p[0])
	<-l.Context().Done()
	if health := a.Health(); !errors.Is(health.Err, ErrWentBack) || health.Grace != 0 {
		t.Fatalf("%+v", health)
	}
	_ = l.Release()
	again, err := a.Rejoin(background, nil)
	must(t, err)
	defer again.Abandon(ErrNotJoined)
	b := joinDisks(t, "b", p...)
	_, err = b.Acquire(background, l.Resource(), AcquireOptions{NoWait: true})
	wantError(t, err, ErrWentBack, "no lease is granted")
	if next := b.hold(t, "r").Token(); next <= token {
		t.Errorf("token %d follows %d", next, token)
	}
}

func TestAFileThatIsCutShortGrantsNothing(t *testing.T) {
	t.Parallel()
	p := nativeDisks(t, 1)
	a, b := joinDisks(t, "a", p...), joinDisks(t, "b", p...)
	l := a.hold(t, "r")
	b.wantHeld(t, "r", a)
	info, err := os.Stat(p[0])
	must(t, err)
	// A write near the end would do the second.
	must(t, errors.Join(os.Truncate(p[0], 32<<10), os.Truncate(p[0], info.Size()-4096)))
	if _, err = b.Acquire(background, l.Resource(), AcquireOptions{NoWait: true}); err == nil {
		t.Fatal("two holders")
	}
	<-l.Context().Done()
	wantError(t, a.Health().Err, ErrWentBack, "cut short")
}

func TestRequestsReachTheirHoldersHoweverMany(t *testing.T) {
	t.Parallel()
	p := nativeDisks(t, 1)
	a, b := joinDisks(t, "a", p...), joinDisks(t, "b", p...)
	var heard atomic.Int64
	for i := range 8 {
		l, err := a.CreateHeld(background, fmt.Sprint(i), AcquireOptions{Requested: func(force bool) {
			if force == (i%2 == 0) {
				heard.Add(1)
			}
		}})
		must(t, err)
		if id, err := b.Request(l.Resource(), i%2 == 0); err != nil || id != a.Health().ID {
			t.Fatal(id, err)
		}
	}
	awaitThat(t, "all are heard", func() bool { return heard.Load() == 8 })
}
