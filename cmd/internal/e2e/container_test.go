package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// entrypoint runs a script as PID 1 of a namespace in which it has mounted mnt/jobs.
func entrypoint(t *testing.T, script string) *rig.Job {
	rig.NeedRoot(t)
	return rig.Start(t, `cd "$1"; LEASEFS_RUN_DIR=$1/run exec unshare --pid --kill-child --mount-proc bash -c "$2"`, rig.Dir(t),
		`mount -t proc -o subset=pid proc /proc && "$LEASEFS" mount --create jobs --format $LEASEFS_TEST_FORMAT --io-timeout 1 --fence-timeout 2 --log-file log --pid-file pid img mnt && touch mnt/jobs/r || exit
		`+script)
}

func TestPID1GetsNoLeaseButCanBeRun(t *testing.T) {
	t.Parallel()
	r := entrypoint(t, `{ echo opened; } 9>mnt/jobs/r; exec 9<mnt/jobs/r; flock 9 && echo locked; exec 9<&-
		until [ "$(grep -c 'PID 1 cannot be killed' log)" -gt 0 ]; do sleep 0.05; done
		exec "$LEASEFS" run mnt/jobs/r sh -c 'echo token $LEASEFS_TOKEN; exit 3'`).Want(3, "No locks available", "token ")
	wantEqual(t, "it ran only the job", strings.HasPrefix(r.Stdout, "token "), true)
}

// Its /proc has no loadavg, as under ProcSubset=pid.
func TestChainOfForksIsFollowedWithAProcOfProcessesAlone(t *testing.T) {
	t.Parallel()
	log := filepath.Join(rig.Dir(t), "log")
	r := entrypoint(t, `export log=`+log+`; test ! -e /proc/loadavg || exit
		bash -c 'exec 9>mnt/jobs/r; trap "" TERM; hop() { echo old >>"$log" && hop & }; (hop) 9>&-; trap - TERM; exec sleep 600' &
		until [ -s "$log" ]; do sleep 0.05; done
		"$LEASEFS" umount --force mnt && echo new >>"$log" && sleep 0.5`).Want(0)
	wantEqual(t, "output", r.Stdout, "")
	wantOldBeforeNew(t, log)
}
