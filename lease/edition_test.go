package lease

import "testing"

func TestEditionRisesWithEachRemovalAndNothingElse(t *testing.T) {
	t.Parallel()
	native, _, _ := nativeHosts(t, 3, "a", "b")
	dir := t.TempDir()
	for _, hosts := range [][]onFiles{native, {joinDirectory(t, dir, 1), joinDirectory(t, dir, 2)}} {
		last := editionOn(t, hosts[0])
		for range 2 {
			wantEditionToLast(t, hosts, last)
			must(t, hosts[1].Delete(background, "r"))
			made := editionOn(t, hosts[0])
			if made.Life <= last.Life || made.Remakes != 0 {
				t.Errorf("%v follows the deletion of %v", made, last)
			}
			wantEditionToLast(t, hosts, made)

			l := hosts[0].take(t, resourceOn(t, hosts[0]), AcquireOptions{})
			must(t, l.Remake())
			must(t, l.Remake())
			last = Edition{made.Life, 2}
			if held, _ := l.Edition(); held != last || editionOn(t, hosts[1]) != last {
				t.Errorf("the holder sees %v, and another host %v; want %v", held, editionOn(t, hosts[1]), last)
			}
			must(t, l.Release())
		}
	}
}

// wantEditionToLast has each host use the resource in other ways.
func wantEditionToLast(t *testing.T, hosts []onFiles, want Edition) {
	t.Helper()
	for _, h := range hosts {
		l := h.take(t, resourceOn(t, h), AcquireOptions{})
		held, _ := l.Edition()
		must(t, l.SetValue([]byte("v")))
		must(t, l.Downgrade())
		if _, ok := l.Edition(); ok || l.Remake() == nil {
			t.Error("a sharer can tell the edition, or change it")
		}
		must(t, l.Upgrade(background))
		upgraded, _ := l.Edition()
		if must(t, l.Release()); held != want || upgraded != want || editionOn(t, h) != want {
			t.Errorf("a hold has %v, an upgrade %v, and a look after them %v; want %v", held, upgraded, editionOn(t, h), want)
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
