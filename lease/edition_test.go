package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
)

func onEachFormat(t *testing.T, test func(t *testing.T, a, b onFiles)) {
	t.Run("native", func(t *testing.T) {
		t.Parallel()
		hosts, _, _ := nativeHosts(t, 3, "a", "b")
		test(t, hosts[0], hosts[1])
	})
	t.Run("sanlock", func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		test(t, joinDirectory(t, dir, 1), joinDirectory(t, dir, 2))
	})
}

func TestEditionChangesWithEachRemovalAndNothingElse(t *testing.T) {
	t.Parallel()
	onEachFormat(t, func(t *testing.T, a, b onFiles) {
		seen := []Edition{editionOn(t, a)}
		wantNew := func(after string) Edition {
			t.Helper()
			e := editionOn(t, a)
			if slices.Contains(seen, e) || editionOn(t, b) != e {
				t.Fatalf("after %s the hosts see %v and %v; they have seen %v", after, e, editionOn(t, b), seen)
			}
			seen = append(seen, e)
			return e
		}
		for range 2 {
			last := seen[len(seen)-1]
			wantEditionToLast(t, last, a, b)
			must(t, b.Delete(background, "r"))
			if made := wantNew("a deletion"); made.Life <= last.Life || made.Remade != 0 {
				t.Errorf("%v follows the deletion of %v", made, last)
			}
			for _, o := range []AcquireOptions{{}, {Shared: true}} {
				l := a.take(t, resourceOn(t, a), o)
				for _, h := range []onFiles{a, a, b, b} {
					must(t, h.Remake(background, resourceOn(t, h)))
					last = wantNew("a Remake")
				}
				if _, err := b.Acquire(background, resourceOn(t, b), AcquireOptions{NoWait: true}); !errors.As(err, new(*HeldError)) {
					t.Fatalf("a try beside the holder gives %v", err)
				}
				must(t, l.Release())
				wantEditionToLast(t, last, a, b)
			}
		}
	})
}

func TestRemakeLeavesAWaiterItsPlace(t *testing.T) {
	t.Parallel()
	onEachFormat(t, func(t *testing.T, a, b onFiles) {
		r := resourceOn(t, b)
		l, waiting, granted := a.take(t, resourceOn(t, a), AcquireOptions{}), make(chan struct{}), make(chan error)
		go func() {
			l, err := b.Acquire(background, r, AcquireOptions{Waiting: func() { close(waiting) }})
			if err == nil {
				err = l.Release()
			}
			granted <- err
		}()
		<-waiting
		before := editionOn(t, a)
		must(t, b.Remake(background, r))
		status, err := a.ls.Inspect(resourceOn(t, a))
		if must(t, err); len(status.Waiters) != 1 || status.Edition == before {
			t.Errorf("it has the waiters %v, and edition %v after %v", status.Waiters, status.Edition, before)
		}
		must(t, l.Release())
		must(t, <-granted)
		wantEditionToLast(t, status.Edition, a, b)
	})
}

func TestRemakeOfADeletedResourceLeavesItsSuccessorAlone(t *testing.T) {
	t.Parallel()
	onEachFormat(t, func(t *testing.T, a, b onFiles) {
		r := resourceOn(t, a)
		must(t, b.Delete(background, "r"))
		l, err := a.CreateHeld(background, "other", AcquireOptions{})
		must(t, err)
		if err := a.Remake(background, r); !errors.Is(err, ErrNotFound) {
			t.Errorf("Remake gives %v", err)
		}
		status, err := a.ls.Inspect(l.Resource())
		if must(t, err); status.Edition.Remade != 0 || status.State != Exclusive {
			t.Errorf("the other resource is %v, with edition %v", status.State, status.Edition)
		}
		must(t, l.Release())
	})
}

func TestEditionOutlastsTheHostThatMadeIt(t *testing.T) {
	t.Parallel()
	hosts, _, _ := nativeHosts(t, 1, "a")
	h := hosts[0]
	must(t, h.Remake(background, resourceOn(t, h)))
	want := editionOn(t, h)
	must(t, h.Leave())
	next, err := h.ls.Join(background, JoinOptions{HostName: "a"})
	must(t, err)
	wantEditionToLast(t, want, onFiles{Host: next, ls: h.ls})
	must(t, next.Leave())
}

// For the race detector: a deletion uses its claim outside the grant's turn.
func TestRemakeBesideDeletions(t *testing.T) {
	h := realHost(t)
	for range 30 {
		r, deleted := resourceOn(t, h), make(chan error)
		go func() { deleted <- h.Delete(background, "r") }()
		var err error
		for err == nil {
			err = h.Remake(background, r)
		}
		if must(t, <-deleted); !errors.Is(err, ErrNotFound) {
			t.Fatal(err)
		}
	}
}

// remakeAndLook is for the storms.
func remakeAndLook(ctx context.Context, h *Host, ls *Lockspace, r Resource) error {
	before, err := ls.Inspect(r)
	if err != nil {
		return err
	} else if err := h.Remake(ctx, r); err != nil {
		return err
	}
	after, err := ls.Inspect(r)
	if err == nil && after.Problem == nil && after.Edition == before.Edition {
		return fmt.Errorf("the edition is still %v", after.Edition)
	}
	return err
}

// wantEditionToLast has each host use the resource in other ways.
func wantEditionToLast(t *testing.T, want Edition, hosts ...onFiles) {
	t.Helper()
	for _, h := range hosts {
		l := h.take(t, resourceOn(t, h), AcquireOptions{})
		held := editionOn(t, h)
		must(t, l.SetValue([]byte("v")))
		must(t, l.Downgrade())
		must(t, l.Upgrade(background))
		if must(t, l.Release()); held != want || editionOn(t, h) != want {
			t.Errorf("a hold has %v, and a look after it %v; want %v", held, editionOn(t, h), want)
		}
	}
}

func resourceOn(t *testing.T, h onFiles) Resource {
	t.Helper()
	r, _, err := h.Create(background, "r")
	must(t, err)
	return r
}

func editionOn(t *testing.T, h onFiles) Edition {
	t.Helper()
	status, err := h.ls.Inspect(resourceOn(t, h))
	must(t, err)
	return status.Edition
}
