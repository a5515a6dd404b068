package e2e

import (
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// These tests are of forks that a mount was not told of. Each has a PID namespace to
// itself, since orphans of unknown origin may be stopped.

// gapMachine keeps to one processor, so that "burst" fills its ring of reports.
const gapMachine = orphan + `taskset -pc 0 $$ >/dev/null; mkdir mnt; touch out
	"$LEASEFS" mount --create jobs --format $LEASEFS_TEST_FORMAT --io-timeout 20 --fence-timeout 60 --log-file log --pid-file pid leases.img mnt
	daemon=$(<pid) guard=$(grep -lx lease-guard /proc/[0-9]*/comm | cut -d/ -f3)
	state() { cut -d' ' -f3 /proc/$1/stat 2>/dev/null; }
	freeze() { kill -STOP $1; await eval "! cut -d' ' -f3 /proc/$1/task/*/stat | grep -qv T"; }
	burst() { for _ in {1..2100}; do (:); done; }
	named() { for name; do await grep -q "^$name " out; done; }
	job() { setsid bash -c "$1" >>out & }
	stranger() { orphan $1 >>out; named $1; }
	survivors() { while read -r name pid; do [[ $(state $pid) != [RSD] ]] || echo $name; done <out | sort; cat log >&2; }

	job 'exec 9>mnt/jobs/a; echo dies-a $$; until [ -e go ]; do sleep 0.05; done; ( ulimit -x 1000; orphan dies-reset ); exec sleep 600'
	job '( until [ -e go ]; do sleep 0.05; done; orphan dies-retired ) & exec 9>mnt/jobs/b; echo dies-b $$; exec sleep 600'
	named dies-a dies-b; stranger before
	`

func wantSurvivors(t *testing.T, script, want string, logged ...string) {
	t.Parallel()
	if r := rig.OnMachine(t, gapMachine+script+"; survivors", ".").Want(0, logged...); r.Stdout != want {
		t.Errorf("the survivors are\n%swant\n%s%s", r.Stdout, want, r.Stderr)
	}
}

// The daemon serves a request without the guard.
func TestGuardTellsTheDaemonOfForksThatItHasMissed(t *testing.T) {
	wantSurvivors(t, `freeze $daemon; burst; touch go; named dies-reset dies-retired; stranger during; kill -CONT $daemon
		for r in mnt/jobs/{a,b}; do "$LEASEFS" request $r >&2; flock $r true; done`, "before\nduring\n")
}

func TestOrphansThatNobodySawStartAreStopped(t *testing.T) {
	wantSurvivors(t, `freeze $daemon; freeze $guard; burst; touch go; named dies-reset dies-retired
		kill -9 $daemon; kill -CONT $guard; await eval '[[ $(state $guard) != [RSD] ]]'`, "before\n", "of doubtful origin")
}
