package cli

import (
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestSoftMountsAreKnownByTheirOptions(t *testing.T) {
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(`70 1 0:50 / /hard rw - nfs4 s:/a rw,vers=4.2,hard,softreval
71 1 0:51 / /soft rw - nfs s:/b rw,vers=3,soft,timeo=100
72 1 0:52 / /softerr rw - nfs4 s:/c rw,softerr
`), nil)
	if err != nil {
		t.Fatal(err)
	}
	for minor, want := range map[int]string{50: "", 51: "/soft", 52: "/softerr", 53: ""} {
		if got := softMount(mounts, 0, minor); got != want {
			t.Errorf("device 0:%d: got %q, want %q", minor, got, want)
		}
	}
}
