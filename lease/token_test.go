package lease

import (
	"slices"
	"strconv"
	"testing"
)

func TestPreviousTokenIsWhatTheLeaderShowed(t *testing.T) {
	t.Parallel()
	native, _, _ := nativeHosts(t, 3, "a", "b")
	dir := t.TempDir()
	sanlock := []onFiles{joinDirectory(t, dir, 1), joinDirectory(t, dir, 2)}
	for _, hosts := range [][]onFiles{native, sanlock} {
		var last uint64
		for i, host := range []int{0, 0, 1, 0, 1, 1} {
			h := hosts[host]
			r, _, err := h.Create(background, "r")
			must(t, err)
			status, err := h.ls.Inspect(r)
			must(t, err)
			shown := status.Leader[slices.IndexFunc(status.Leader, func(f Field) bool { return f.Label == "lver" })].Value
			l := h.take(t, r, AcquireOptions{})
			if got := l.PreviousToken(); strconv.FormatUint(got, 10) != shown || i > 0 && got != last {
				t.Errorf("hold %d follows %d; the leader showed %s, and the last token was %d", i, got, shown, last)
			}
			last = l.Token()
			if must(t, l.Downgrade()); l.PreviousToken() != 0 {
				t.Errorf("a shared lease follows %d", l.PreviousToken())
			}
			if must(t, l.Upgrade(background)); l.PreviousToken() != last {
				t.Errorf("an upgrade follows %d, want %d", l.PreviousToken(), last)
			}
			last = l.Token()
			must(t, l.Release())
		}
	}
}
