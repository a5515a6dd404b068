package e2e

import (
	"path/filepath"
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
				rig.Run(t, "truncate", "-s", "16M", storage)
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

func TestNewFileOfAResourceOutwaitsTheHolderOfTheOld(t *testing.T) {
	t.Parallel()
	dir, log := rig.Dir(t), filepath.Join(rig.Dir(t), "log")
	const makeResource = `truncate -s 1M "$1/$2"; "$LEASEFS" direct init -r "jobs:r:$1/$2:0"`
	rig.Start(t, `truncate -s 1M "$1/ids"; "$LEASEFS" direct init -s "jobs:0:$1/ids:0" -o 1; `+makeResource, dir, "first").Want(0)
	old, next := rig.StartMount(t, dir, "--host-id", "1"), rig.StartMount(t, dir, "--host-id", "2")
	holder := rig.Start(t, keepsWriting, old.Ready().Path("r"), log).AwaitOutput("token")
	next.Ready()

	rig.Start(t, `rm "$1/first"; sleep 2`, dir).Want(0)
	wantEqual(t, "a holder may remove its file", holder.Running(), true)
	rig.Start(t, makeResource, dir, "second").Want(0)
	rig.Start(t, writesNew, next.Path("r"), log).Want(0)
	holder.Want(137)
	wantOldBeforeNew(t, log)
}

func TestGivenResourceWhoseFileIsMadeAgainLosesItsHolder(t *testing.T) {
	t.Parallel()
	storage, dir := rig.Storage(t), rig.Dir(t)
	const makeResource = `rm -f "$1"; truncate -s 1M "$1"; "$LEASEFS" direct init -r "jobs:r:$1:0"`
	file, log := dir+"/r", dir+"/log"
	rig.Start(t, makeResource, file).Want(0)
	holder := rig.Start(t, keepsWriting, rig.Mount(t, storage, "-r", "jobs:r:"+file+":0").Path("r"), log).AwaitOutput("token")
	rig.Start(t, makeResource, file).Want(0)
	rig.Start(t, writesNew, rig.Mount(t, storage, "-r", "jobs:r:"+file+":0").Path("r"), log).Want(0)
	holder.Want(137)
	wantOldBeforeNew(t, log)
}
