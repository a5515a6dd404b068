package lease

import "testing"

func TestMadeRisesWithEachRemovalAndNothingElse(t *testing.T) {
	t.Parallel()
	native, _, _ := nativeHosts(t, 3, "a", "b")
	dir := t.TempDir()
	sanlock := []onFiles{joinDirectory(t, dir, 1), joinDirectory(t, dir, 2)}
	for _, hosts := range [][]onFiles{native, sanlock} {
		var last uint64
		// look has each host use the resource in every other way, too.
		look := func(after string, rises bool) Resource {
			t.Helper()
			r, _, err := hosts[0].Create(background, "r")
			must(t, err)
			status, err := hosts[1].ls.Inspect(resourceOn(t, hosts[1], "r"))
			if must(t, err); rises && status.Made <= last || !rises && status.Made != last {
				t.Errorf("after %s it is %d, and was %d", after, status.Made, last)
			}
			last = status.Made
			for _, h := range hosts {
				l := h.take(t, resourceOn(t, h, "r"), AcquireOptions{})
				held := l.Made()
				must(t, l.SetValue([]byte("v")))
				must(t, l.Downgrade())
				shared, refused := l.Made(), l.Remake() != nil
				if must(t, l.Upgrade(background)); held != last || shared != 0 || !refused || l.Made() != last {
					t.Errorf("after %s, a hold has %d, a share %d and an upgrade %d; want %d, 0 and the same", after, held, shared, l.Made(), last)
				}
				must(t, l.Release())
			}
			return r
		}
		first, _, err := hosts[0].Create(background, "r")
		must(t, err)
		status, err := hosts[0].ls.Inspect(first)
		must(t, err)
		last = status.Made
		look("its creation", false)
		for range 2 {
			must(t, hosts[1].Delete(background, "r"))
			r := look("a deletion", true)
			look("holds", false)

			l := hosts[0].take(t, r, AcquireOptions{})
			must(t, l.Remake())
			status, err := hosts[1].ls.Inspect(resourceOn(t, hosts[1], "r"))
			if must(t, err); status.Made != l.Token() || l.Made() != l.Token() {
				t.Errorf("another host sees %d, and the holder %d; want the token, %d", status.Made, l.Made(), l.Token())
			}
			must(t, l.Release())
			look("Remake", true)
			look("holds", false)
		}
	}
}

func resourceOn(t *testing.T, h onFiles, name string) Resource {
	t.Helper()
	r, err := h.ls.Lookup(name)
	must(t, err)
	return r
}
