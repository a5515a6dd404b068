package e2e

import (
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// keepsWriting holds $1, and writes "old" to $2 until it gets SIGKILL.
const keepsWriting = `trap '' TERM; exec 9>"$1" || exit; cat "$1"; while echo old >>"$2"; do sleep 0.05; done`

// writesNew waits for $1, and starts over if its mount fails meanwhile.
const writesNew = `until flock "$1" sh -c 'echo new >>"$0"; cat "$1"' "$2" "$1"; do sleep 0.1; done`

func tokenIn(t *testing.T, text string) int {
	t.Helper()
	token, err := strconv.Atoi(rig.Label(text, "token"))
	rig.Must(t, err)
	return token
}

// wantTokensRise looks for a text in which each $ stands for a token.
func wantTokensRise(t *testing.T, output, text string) {
	t.Helper()
	match := regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(text), `\$`, `\b(\d+)`)).FindStringSubmatch(output)
	ok, last := match != nil, 0
	for i := 1; i < len(match); i++ {
		token, _ := strconv.Atoi(match[i])
		ok, last = ok && token > last, token
	}
	if !ok {
		t.Errorf("want %q with rising tokens, got:\n%s", text, output)
	}
}

func TestRestoredStorageGivesNoSecondHolder(t *testing.T) {
	t.Parallel()
	for name, restore := range map[string]string{
		"dd": `dd if="$1.copy" of="$1" bs=1M conv=notrunc`,
		"cp": `cp "$1.copy" "$1"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHandover(t, plainStorage)
			rig.Start(t, `touch "$2"; sleep 2; cp "$1" "$1.copy"; for _ in 1 2 3; do flock "$2" true; done`, h.storage, h.old.Path("r")).Want(0)
			holder := rig.Start(t, keepsWriting, h.old.Path("r"), h.log).AwaitOutput("token")
			rig.Start(t, "sleep 2; "+restore, h.storage).Want(0)

			next := rig.Start(t, writesNew, h.next.Path("r"), h.log).Want(0)
			if old := holder.Want(137); tokenIn(t, next.Stdout) <= tokenIn(t, old.Stdout) {
				t.Errorf("token %d follows %d", tokenIn(t, next.Stdout), tokenIn(t, old.Stdout))
			}
			wantOldBeforeNew(t, h.log)
			for _, host := range []*rig.Host{h.old, h.next} {
				host.AwaitLog(`level=ERROR msg="the storage has lost writes"`)
				host.AwaitLog("leases are granted again")
			}
			rig.Start(t, `flock -n "$1" true`, h.old.Path("r")).Want(0)
			rig.Leasefs(t, "check", h.storage).Want(0)
		})
	}
}

func TestNewFileOutwaitsTheHoldersOfOneThatWasRemoved(t *testing.T) {
	t.Parallel()
	for name, how := range map[string]string{"removed": `rm "$1"`, "renamed": `mv "$1" "$1.old"`, "behind a loop device": `rm "$1"`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storage, log := rig.Storage(t), filepath.Join(rig.Dir(t), "log")
			path := storage
			if strings.Contains(name, "loop") {
				rig.Run(t, "truncate", "-s", ">16M", storage)
				path = rig.Loop(t, storage, 512)
			}
			old := rig.Mount(t, path, "--fence-timeout", "60")
			holder := rig.Start(t, keepsWriting, old.Path("r"), log).AwaitOutput("token")
			rig.Start(t, how, storage).Want(0)
			next := rig.Mount(t, storage, "--create", rig.Lockspace)
			rig.Start(t, writesNew, next.Path("r"), log).Want(0)
			holder.Want(137)
			wantOldBeforeNew(t, log)
		})
	}
}
