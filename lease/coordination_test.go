package lease

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// nativeHosts returns some that have joined one lockspace, and its resource "r".
func nativeHosts(t *testing.T, disks int, names ...string) (hosts []onFiles, r Resource, paths []string) {
	t.Helper()
	paths = nativeDisks(t, disks)
	for _, name := range names {
		hosts = append(hosts, joinDisks(t, name, paths...))
	}
	r, _, err := hosts[0].Create(background, "r")
	must(t, err)
	return hosts, r, paths
}

func (h onFiles) take(t *testing.T, r Resource, o AcquireOptions) *Lease {
	t.Helper()
	o.NoWait = true
	l, err := h.Acquire(background, r, o)
	must(t, err)
	return l
}

func (h onFiles) wantKeptOut(t *testing.T, r Resource, options ...AcquireOptions) {
	t.Helper()
	for _, o := range options {
		o.NoWait = true
		_, err := h.Acquire(background, r, o)
		if _, held := errors.AsType[*HeldError](err); !held {
			t.Fatalf("a try with %+v gave %v", o, err)
		}
	}
}

func (h onFiles) inspect(t *testing.T, r Resource) ResourceStatus {
	t.Helper()
	s, err := h.ls.Inspect(r)
	must(t, err)
	return s
}

func (h onFiles) wantHistory(t *testing.T, r Resource, want string) {
	t.Helper()
	holds, err := h.ls.History(r)
	var lines []string
	for _, p := range holds {
		lines = append(lines, fmt.Sprintf("%s %s %s %d %v", p.HostName, p.Command, p.Outcome, p.ExitStatus, p.Token != 0))
	}
	if got := strings.Join(lines, "; "); got != want || err != nil {
		t.Errorf("the history is %q, %v; want %q", got, err, want)
	}
}

func TestSlotsAdmitThatManyAndNoMore(t *testing.T) {
	t.Parallel()
	for _, disks := range []int{1, 3} {
		hosts, r, _ := nativeHosts(t, disks, "a", "b", "c")
		a, b, c, three := hosts[0], hosts[1], hosts[2], AcquireOptions{Slots: 3}
		held := []*Lease{a.take(t, r, three), b.take(t, r, three), a.take(t, r, three)}
		for _, h := range hosts {
			h.wantKeptOut(t, r, three, AcquireOptions{}, AcquireOptions{Shared: true})
			_, err := h.Acquire(background, r, AcquireOptions{Slots: 4})
			wantError(t, err, ErrOtherSlots, "3, not 4")
		}
		if s := c.inspect(t, r); s.State != Shared || s.Slots != 3 || len(s.Holders) != 2 || s.Holders[0].Slots+s.Holders[1].Slots != 3 {
			t.Errorf("%+v", s)
		}
		wantError(t, held[1].Upgrade(background), ErrInvalid, "cannot become exclusive")
		for _, l := range held {
			must(t, l.Release())
		}

		var inside atomic.Int64
		var callers sync.WaitGroup
		for i := range 9 {
			callers.Go(func() {
				for range 10 {
					l, err := hosts[i%3].Acquire(background, r, AcquireOptions{Slots: 2})
					must(t, err)
					if n := inside.Add(1); n > 2 {
						t.Errorf("%d hold it at once", n)
					}
					time.Sleep(time.Millisecond)
					inside.Add(-1)
					must(t, l.Release())
				}
			})
		}
		callers.Wait()
		must(t, c.take(t, r, AcquireOptions{}).Release())
	}
}

func TestAHostThatHasASlotKeepsItsPlaceInTheQueue(t *testing.T) {
	t.Parallel()
	hosts, r, _ := nativeHosts(t, 1, "a", "b", "c")
	two := AcquireOptions{Slots: 2}
	hosts[0].take(t, r, two)
	last, granted := hosts[1].take(t, r, two), make(chan *Lease)
	for i, h := range []onFiles{hosts[0], hosts[2], hosts[1]} {
		go func() {
			l, _ := h.Acquire(background, r, two)
			granted <- l
		}()
		awaitThat(t, "it waits", func() bool { return len(h.inspect(t, r).Waiters) == i+1 })
	}
	for _, h := range []onFiles{hosts[0], hosts[2], hosts[1]} {
		must(t, last.Release())
		if last = <-granted; last.host != h.Host {
			t.Fatalf("host %d came before host %d", last.host.Health().ID, h.Health().ID)
		}
	}
}

func TestPinOutlastsItsHostAndAConversion(t *testing.T) {
	t.Parallel()
	hosts, r, paths := nativeHosts(t, 3, "a", "b")
	a, b := hosts[0], hosts[1]
	a.set(t, "r", "v")
	must(t, errors.Join(a.Pin(background, r, AcquireOptions{Note: "first"}), a.Pin(background, r, AcquireOptions{NoWait: true, Note: "rebooting"})))
	a.wantKeptOut(t, r, AcquireOptions{})
	must(t, a.Leave())
	b.wantKeptOut(t, r, AcquireOptions{}, AcquireOptions{Shared: true}, AcquireOptions{Slots: 2})
	for _, err := range []error{b.Pin(background, r, AcquireOptions{NoWait: true}), b.Delete(background, "r")} {
		if _, held := errors.AsType[*HeldError](err); !held || !strings.Contains(err.Error(), "is pinned") {
			t.Errorf("got %v", err)
		}
	}
	if removed, err := b.Unpin(background, r, ""); removed || err != nil {
		t.Errorf("another host's unpin: %v, %v", removed, err)
	}
	must(t, b.Leave())

	to := diskPaths(t, 1)
	_, err := Convert(background, paths, to, ConvertOptions{Resources: 9})
	must(t, err)
	a = joinDisks(t, "a", to...)
	r, err = a.ls.Lookup("r")
	must(t, err)
	if s := a.inspect(t, r); s.State != Pinned || len(s.Pins) != 1 || s.Pins[0].HostName != "a" || s.Pins[0].Note != "rebooting" || s.Pins[0].Since.IsZero() {
		t.Errorf("%+v", s)
	}
	// The unpin must get past this waiter.
	waiting, granted := make(chan struct{}), make(chan error)
	go func() {
		_, err := a.Acquire(background, r, AcquireOptions{Command: "next", Waiting: func() { close(waiting) }})
		granted <- err
	}()
	<-waiting
	if removed, err := a.Unpin(background, r, ""); !removed || errors.Join(err, <-granted) != nil {
		t.Errorf("unpin: %v, %v", removed, err)
	}
	a.wantValue(t, "r", "v")
	a.wantHistory(t, r, "a  unpinned 0 false; a next held 0 true")
}

func TestPinsAndCallersShareTheSlots(t *testing.T) {
	t.Parallel()
	hosts, r, _ := nativeHosts(t, 1, "a", "b", "c")
	a, b, c, two := hosts[0], hosts[1], hosts[2], AcquireOptions{Slots: 2}
	seat := b.take(t, r, two)
	must(t, errors.Join(a.Pin(background, r, two), a.Pin(background, r, two)))
	wantError(t, a.Pin(background, r, AcquireOptions{Slots: 3}), ErrOtherSlots, "2, not 3")
	c.wantKeptOut(t, r, two)
	pinned := make(chan error)
	for range 2 { // the second finds the first one's pin in its way
		go func() { pinned <- c.Pin(background, r, two) }()
	}
	awaitThat(t, "it waits", func() bool { return len(a.inspect(t, r).Waiters) == 1 })
	must(t, errors.Join(context.Cause(seat.Context()), seat.Release(), <-pinned, <-pinned))
	b.wantKeptOut(t, r, two)
	if removed, err := b.Unpin(background, r, "a"); !removed || err != nil {
		t.Errorf("unpin by name: %v, %v", removed, err)
	}
	b.take(t, r, two)
	a.wantKeptOut(t, r, two)
}

func TestTwoHostsOfOneNameGetNoPins(t *testing.T) {
	t.Parallel()
	hosts, r, _ := nativeHosts(t, 1, "twin", "twin")
	for _, h := range hosts {
		wantError(t, h.Pin(background, r, AcquireOptions{}), ErrInvalid, "name too")
	}
}

func TestOncePerPeriod(t *testing.T) {
	t.Parallel()
	hosts, r, _ := nativeHosts(t, 1, "a", "b")
	a, b := hosts[0], hosts[1]
	once, retry := AcquireOptions{OncePer: MaxPeriod}, AcquireOptions{OncePer: MaxPeriod, RetryFailed: true}
	for _, end := range []func(*Lease){
		func(*Lease) {},
		func(l *Lease) { must(t, l.SetExitStatus(3)) },
		func(l *Lease) { l.Revoke(ErrRequested) },
		func(l *Lease) { must(t, l.SetExitStatus(0)) },
	} {
		l := a.take(t, r, retry)
		b.wantKeptOut(t, r, retry)
		end(l)
		must(t, errors.Join(l.SetValue([]byte("v")), l.Release()))
		_, err := b.Acquire(background, r, once)
		wantError(t, err, ErrNotDue, `"r"`)
	}
	_, err := b.Acquire(background, r, retry)
	wantError(t, err, ErrNotDue, "")
	b.wantValue(t, "r", "v")
	b.wantHistory(t, r, "a  released 0 true; a  exited 3 true; a  lost 0 true; a  exited 0 true")
}

func TestHistoryKeepsEachHostsLastHolds(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("h", 47)
	hosts, r, _ := nativeHosts(t, 1, "a", long)
	a, b := hosts[0], hosts[1]
	must(t, a.take(t, r, AcquireOptions{Command: "reader", Shared: true}).Release())
	for i := range 20 {
		l := b.take(t, r, AcquireOptions{Command: fmt.Sprintf("%016d", i), Note: strings.Repeat("n", MaxNote)})
		must(t, errors.Join(l.SetExitStatus(uint8(i)), l.Release()))
	}
	b.take(t, r, AcquireOptions{Command: strings.Repeat("c", 16), Note: strings.Repeat("n", MaxNote)})
	b.Abandon(errors.New("it has died"))
	l, err := a.Acquire(background, r, AcquireOptions{Command: "heir"})
	must(t, err)
	a.wantHistory(t, r, fmt.Sprintf("a reader released 0 false; %[1]s %016[2]d exited 17 true; %[1]s %016[3]d exited 18 true; %[1]s %016[4]d exited 19 true; "+
		"%[1]s cccccccccccccccc lost 0 true; a heir held 0 true", long, 17, 18, 19))

	must(t, l.Delete(background))
	r, _, err = a.Create(background, "r")
	must(t, err)
	a.wantHistory(t, r, "")
}

func TestForcedRequestEndsALeaseThatHasNoCallback(t *testing.T) {
	t.Parallel()
	for _, format := range []string{Native, Sanlock} {
		paths, a, _ := oldLockspace(t, format)
		l, b := a.hold(t, "r"), joinDisks(t, "b", paths...)
		r, err := b.ls.Lookup("r")
		must(t, err)
		_, err = b.Request(r, true)
		must(t, err)
		<-l.Context().Done()
		wantError(t, context.Cause(l.Context()), ErrRequested, "")
		b.wantHeld(t, "r", a)
		must(t, errors.Join(l.Release(), b.hold(t, "r").Release()))
	}
}

func TestTouchIsSeenByAllHosts(t *testing.T) {
	t.Parallel()
	began := time.Now()
	hosts, r, _ := nativeHosts(t, 1, "a", "b")
	dir, err := hosts[0].Mkdir(background, "d")
	must(t, err)
	for _, r := range []Resource{r, dir} {
		if made := hosts[1].inspect(t, r).Modified; made.Before(began) || made.After(time.Now()) {
			t.Errorf("%s was made at %v", r.Name(), made)
		}
		must(t, hosts[0].Touch(background, r, time.Unix(5, 7)))
		if at := hosts[1].inspect(t, r).Modified; !at.Equal(time.Unix(5, 7)) {
			t.Errorf("%s was touched at %v", r.Name(), at)
		}
	}
}

func TestSanlocksFormatSaysWhatNeedsConverting(t *testing.T) {
	t.Parallel()
	_, h, _ := oldLockspace(t, Sanlock)
	r, err := h.ls.Lookup("r")
	must(t, err)
	_, slots := h.Acquire(background, r, AcquireOptions{Slots: 2})
	_, once := h.Acquire(background, r, AcquireOptions{OncePer: time.Hour})
	_, unpin := h.Unpin(background, r, "")
	_, history := h.ls.History(r)
	for _, err := range []error{slots, once, unpin, history, h.Pin(background, r, AcquireOptions{}), h.Touch(background, r, time.Now())} {
		wantError(t, err, ErrUnsupported, "leasefs convert")
	}
	h.take(t, r, AcquireOptions{Note: "at once"})
	if s := h.inspect(t, r); s.Holders[0].Note != "at once" {
		t.Errorf("%+v", s)
	}
}
