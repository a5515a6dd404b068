package e2e

import (
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// These tests are of forks that a mount was not told of. Each has a PID namespace to
// itself, since orphans of unknown origin may be stopped.

// gapMachine keeps to one processor, so that "burst" fills its ring of reports.
const gapMachine = orphan + `taskset -pc "$(taskset -pc $$ | grep -o '[0-9]*$')" $$ >/dev/null; mkdir mnt; touch out
	${through-} "$LEASEFS" mount --create jobs --format $LEASEFS_TEST_FORMAT --io-timeout 20 --fence-timeout 60 --log-file log --pid-file pid leases.img mnt
	daemon=$(<pid) guard=$(grep -lx lease-guard /proc/[0-9]*/comm | cut -d/ -f3)
	state() { cut -d' ' -f3 /proc/$1/stat 2>/dev/null; }
	freeze() { kill -STOP $1; await eval "! cut -d' ' -f3 /proc/$1/task/*/stat | grep -qv T"; }
	burst() { for _ in {1..2100}; do (:); done; }
	named() { for name; do await grep -q "^$name " out; done; }
	job() { setsid bash -c "$1" >>out & }
	stranger() { orphan $1 >>out; named $1; }
	gone() { for pid; do await eval '[[ $(state $pid) != [RSD] ]]'; done; }
	pid_of() { sed -n "s/^$1 //p" out; }
	survivors() { while read -r name pid; do [[ $(state $pid) != [RSD] ]] || echo $name; done <out | sort; cat log >&2; }

	job 'exec 9>mnt/jobs/a; echo dies-a $$; until [ -e go ]; do sleep 0.05; done; ( ulimit -x 1000; orphan dies-reset ); exec sleep 600'
	job '( until [ -e go ]; do sleep 0.05; done; orphan dies-retired ) & exec 9>mnt/jobs/b; echo dies-b $$; exec sleep 600'
	named dies-a dies-b; stranger before
	`

func wantSurvivors(t *testing.T, script, want string, logged ...string) {
	t.Parallel()
	if r := rig.OnMachine(t, script+"; survivors", ".").Want(0, logged...); r.Stdout != want {
		t.Errorf("the survivors are\n%swant\n%s%s", r.Stdout, want, r.Stderr)
	}
}

// The daemon serves a request without the guard.
func TestGuardTellsTheDaemonOfForksThatItHasMissed(t *testing.T) {
	wantSurvivors(t, gapMachine+`freeze $daemon; burst; touch go; named dies-reset dies-retired; stranger during; kill -CONT $daemon
		for r in mnt/jobs/{a,b}; do "$LEASEFS" request $r >&2; flock $r true; done`, "before\nduring\n")
}

func TestOrphansThatNobodySawStartAreStopped(t *testing.T) {
	wantSurvivors(t, gapMachine+`freeze $daemon; freeze $guard; burst; touch go; named dies-reset dies-retired
		kill -9 $daemon; kill -CONT $guard; gone $guard`, "before\n", "of doubtful origin")
}

func TestOrphansThatNobodySawStartAreStoppedAfterTheirHoldersHaveGone(t *testing.T) {
	wantSurvivors(t, gapMachine+`freeze $daemon; freeze $guard; burst; touch go; named dies-reset dies-retired
		holders="$(pid_of dies-a) $(pid_of dies-b)"; kill -9 $daemon $holders; gone $holders; kill -CONT $guard; gone $guard`, "before\n")
}

func TestForksAreFollowedInATimeNamespace(t *testing.T) {
	wantSurvivors(t, `through='unshare --time --boottime 1000 --fork'; `+gapMachine+`touch go; named dies-reset dies-retired
		kill -9 $daemon; gone $guard`, "before\n")
}

// To a new mount, the orphan looks like the subreaper's own child.
func TestNewMountStopsTheOrphanThatATakerHasAdopted(t *testing.T) {
	rig.NeedProgram(t, "python3")
	wantSurvivors(t, gapMachine+`job "cd mnt/jobs; $(cat <<'JOB'
`+subreaper("dies-own")+`
JOB
		)"; named dies-orphan dies-job dies-own taker
		freeze $daemon; kill -9 $guard $daemon; gone $guard $daemon; umount -l mnt
		"$LEASEFS" mount --io-timeout 1 --log-file log leases.img mnt`, "before\ntaker\n")
}

func TestGuardStopsSuchOrphansThoughANewMountHasStoppedTheirHolders(t *testing.T) {
	wantSurvivors(t, gapMachine+`freeze $daemon; freeze $guard; burst; touch go; named dies-reset dies-retired
		kill -9 $daemon; gone $daemon; umount -l mnt; "$LEASEFS" mount --io-timeout 20 --log-file log leases.img mnt &
		gone $(pid_of dies-a) $(pid_of dies-b); kill -CONT $guard; gone $guard`, "before\n")
}

// nativeOnly is for tests of leases that are freed early.
const nativeOnly = `LEASEFS_TEST_FORMAT=native; `

func TestNewMountFreesNoLeaseWhoseGuardHasDiedToo(t *testing.T) {
	for name, meanwhile := range map[string]string{"mount": "", "umount first": `"$LEASEFS" umount mnt`} {
		t.Run(name, func(t *testing.T) {
			wantSurvivors(t, nativeOnly+gapMachine+`touch go; named dies-reset dies-retired
				freeze $daemon; kill -9 $guard $daemon; gone $guard $daemon; `+meanwhile+`
				"$LEASEFS" mount --io-timeout 20 --log-file log leases.img mnt; flock -n mnt/jobs/a true || echo refused; flock -n mnt/jobs/c echo other`,
				"refused\nother\nbefore\ndies-reset\ndies-retired\n", "their leases have to expire")
		})
	}
}

func TestNewMountTakesTheWordOfAGuardThatHasFinished(t *testing.T) {
	wantSurvivors(t, nativeOnly+gapMachine+`touch go; named dies-reset dies-retired; freeze $daemon; freeze $guard; kill -9 $daemon; gone $daemon
		"$LEASEFS" mount --io-timeout 20 --log-file log leases.img mnt & gone $(pid_of dies-a) $(pid_of dies-b)
		kill -CONT $guard; wait $!; flock -n mnt/jobs/a echo granted`, "granted\nbefore\n")
}

// The older child has no tag, and is found before there is a gap.
func TestAGapDuringAStopSparesOtherServices(t *testing.T) {
	wantSurvivors(t, gapMachine+`job '( trap "" TERM; echo dies-elder $BASHPID; exec sleep 600 ) & await grep -q elder out; exec 9>mnt/jobs/c; echo dies-c $$; exec sleep 600'
		named dies-c; kill -9 $daemon; gone $(pid_of dies-c); await grep -q 'name=c signal=SIGTERM' log; freeze $guard; burst; stranger service
		echo 0::/system.slice/db.service >cgroup; mount --bind cgroup /proc/$(pid_of service)/cgroup
		stranger doubtful; kill -CONT $guard; await eval 'grep -q "file locks *[0-9]" /proc/$(pid_of doubtful)/limits'
		kill -9 $(pid_of dies-elder) $(pid_of doubtful); gone $guard`, "before\nservice\n")
}
