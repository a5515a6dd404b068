package e2e

import (
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func takeToken(t *testing.T, h *rig.Host, name string) int {
	t.Helper()
	return tokenIn(t, inDir(t, h, `mkdir -p "$(dirname "$1")" && flock "$1" cat "$1"`, name).Want(0).Stdout)
}

func TestTokensRiseWhateverBecomesOfTheirResource(t *testing.T) {
	t.Parallel()
	disk := rig.NativeDisks(t, 1, "--hosts", "4")[0]
	h, last := rig.Mount(t, disk), 0
	offline := func(script string) {
		rig.Leasefs(t, "umount", h.Mountpoint).Want(0)
		rig.Start(t, script, disk).Want(0)
		h.Wait()
		h.Restart()
	}
	wantHigher := func(after string) {
		t.Helper()
		token := takeToken(t, h, "d/r")
		if token <= last || token >= 1<<53 {
			t.Errorf("after %s, token %d follows %d", after, token, last)
		}
		last = token
	}
	wantHigher("init")
	offline(`cp "$1" "$1.copy"`)
	wantHigher("a new mount")
	inDir(t, h, `rm d/r`).Want(0)
	wantHigher("rm")
	inDir(t, h, `rm -r d`).Want(0)
	wantHigher("rmdir")
	offline(`cp "$1.copy" "$1"`)
	wantHigher("a restore")
	offline(`"$LEASEFS" init --force "$1" jobs`)
	wantHigher("a new init")
}
