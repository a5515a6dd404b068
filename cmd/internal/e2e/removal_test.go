package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestFlockFollowsANameThatKeepsBeingRemoved(t *testing.T) {
	t.Parallel()
	hosts := rig.Cluster(t, 2)
	for name, round := range map[string]string{
		"afterwards":    `flock "$1" sh -c "$count" "$2" || exit; rm -f "$1" 2>/dev/null || :`,
		"by the holder": `flock "$1" sh -ec "rm '$1'; $count" "$2" || exit`,
	} {
		counter := filepath.Join(rig.Dir(t), "counter")
		rig.Must(t, os.WriteFile(counter, []byte("0\n"), 0o644))
		var jobs []*rig.Job
		for i := range 4 {
			jobs = append(jobs, rig.Start(t, `count='read -r n <"$0"; sleep 0.002; echo $((n + 1)) >"$0"'
				for _ in $(seq 25); do `+round+`; done`, hosts[i%2].Path(name), counter))
		}
		for _, job := range jobs {
			job.Want(0)
		}
		wantEqual(t, name+": the counter", rig.Read(counter), "100\n")
	}
}

func TestOldDescriptorLocksWhatHasItsNameNow(t *testing.T) {
	t.Parallel()
	hosts := rig.Cluster(t, 2)
	here, there := hosts[0].Path("r"), hosts[1].Path("r")
	// The other name takes the old area.
	rig.Start(t, `set -e; touch "$1"; exec 9<"$1"; rm "$2"; touch "$2.other"
		flock "$2" flock -n -E 7 9 || echo "held: $?"; rm "$2"
		flock -n 9; flock -n -E 7 "$1" true || echo "here: $?"; flock -n -E 7 "$2" true || echo "there: $?"
		flock -n "$2.other" grep -c ^token <&9`, here, there).Want(0, "held: 7\nhere: 7\nthere: 7\n1\n")

	rig.Start(t, `touch "$1"; exec 9<"$1"; rm "$1"; `+asNobody+`flock 9; ls "$1"`, here).Want(2, "not permitted", "No such file")

	// Its holder is stopped like any other, though it has a removed file open.
	holder := rig.Start(t, `touch "$1"; exec 9<"$1"; rm "$1"; flock 9 && echo held && exec sleep 600`, here).AwaitOutput("held")
	hosts[0].Signal(syscall.SIGKILL)
	holder.Want(128 + int(syscall.SIGTERM))
}

func TestHolderRemovesTheNameAlongWithItsLease(t *testing.T) {
	t.Parallel()
	hosts := rig.Cluster(t, 2)
	here, there := hosts[0].Path("r"), hosts[1].Path("r")
	for _, script := range []string{
		`flock "$1" rm "$1"`,
		`flock -o "$1" rm "$1"`,
		`flock "$1" sh -ec 'rm "$0"; test -e "$0"; ls -l "${0%/*}"; rm "$0"' "$1"`,
		`( trap 'rm "$1" || exit' EXIT; : ) 9>"$1"`,
		`touch "$1"; ( flock 9; rm "$1" 9<&- || exit ) 9<"$1"`,
		`exec 9>"$1"; rm "$1"; flock -u 9`,
		`exec 9>"$1"; rm "$1"; flock -s 9; exec 9>&-`,
		`"$LEASEFS" run "$1" rm "$1"`,
	} {
		for _, look := range []string{`test ! -e "$1"`, `test -z "$(ls "${1%/*}")"`} {
			rig.Start(t, `set -e; `+script+`; `+look+`; ! cat "$2"`, here, there).Want(0, "No such file")
		}
	}

	rig.Start(t, `flock -s "$1" rm "$1"`, here).Want(1, "busy")
	holder := hosts[0].Hold("r")
	rig.Start(t, `exec 9<"$1"; rm "$1" "$2"`, here, there).Want(1, here+"': Device or resource busy", there+"': Device or resource busy")
	holder.Signal(syscall.SIGKILL)
	holder.Wait()
	rig.Start(t, `cat "$1"`, here).Want(0, "state free")

	for _, path := range []string{here, there} {
		holder := rig.Start(t, `exec 9>"$1"; echo old >"$2"; rm "$1" && echo removed; exec sleep 600`, here, valueOf(here)).AwaitOutput("removed")
		rig.Start(t, `flock -n "$1" true`, path).Want(1)
		waiter := rig.Start(t, `exec flock "$1" sh -c 'echo "[$(cat "$0")]"; echo new >"$0"' "$2"`, path, valueOf(path)).AwaitBlocked()
		holder.Signal(syscall.SIGKILL)
		waiter.Want(0, "[]")
		rig.Start(t, `ls "$1"; cat "$2"`, here, valueOf(here)).Want(0, "new")
	}
}
