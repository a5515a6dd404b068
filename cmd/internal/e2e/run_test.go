package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"golang.org/x/sys/unix"
)

// inDir starts a script in a lockspace's directory, with "run" for leasefs run.
func inDir(t *testing.T, h *rig.Host, script string, args ...string) *rig.Job {
	t.Helper()
	return rig.Start(t, `cd "$1"; shift; run() { "$LEASEFS" run "$@"; }; `+script, append([]string{h.Path("")}, args...)...)
}

func TestRun(t *testing.T) {
	t.Parallel()
	hosts := rig.Cluster(t, 2)
	for name, check := range map[string]func(t *testing.T, a, b *rig.Host){
		"status, words and token": runPassesThingsOn, "refusals": runRefuses, "waiting": runWaits, "shared": runShares,
		"signals": runPassesSignals, "leftovers": runOutlastsItsJob, "terminal": runOnATerminal, "killed": runIsKilled,
		"killed on a terminal": runIsKilledOnATerminal,
	} {
		t.Run(name, func(t *testing.T) { check(t, hosts[0], hosts[1]) })
	}
}

func runPassesThingsOn(t *testing.T, a, b *rig.Host) {
	dir := rig.Dir(t)
	tokens := inDir(t, a, `run t1 printenv LEASEFS_TOKEN; LEASEFS_TOKEN=0 run -n "$1/t1" printenv LEASEFS_TOKEN`, b.Path(""))
	wantTokensRise(t, tokens.Want(0).Stdout, "$\n$\n")
	for script, want := range map[string]string{
		`run w -n printf '[%s]' -n --help -- '' 'a b' $'\xff'; run -w5 -- w -- printf '[%s]' -w`:   "[-n][--help][--][][a b][\xff][-w]",
		`run w sh -c 'exit 7'; echo $?; run w sh -c 'kill -9 $$'; echo $?`:                         "7\n137\n",
		`echo in | run w sh -c 'cat; cat <&3' 3<<<three`:                                           "in\nthree\n",
		`cd "$2"; echo 'echo plain $1' >s; chmod +x s; ln -s "$1/new" l; run l ./s x; ls "$1/new"`: "plain x\n" + b.Path("new") + "\n",
		`run t2 "$LEASEFS" run w flock -n -E 9 t2 true; echo $?`:                                   "9\n",
		`run -en w printenv LEASEFS_TOKEN >/dev/null && echo exclusive`:                            "exclusive\n",
		`nohup "$LEASEFS" run w sh -c 'kill -HUP $$; echo ignored'`:                                "ignored\n",
	} {
		wantEqual(t, script, inDir(t, a, script, b.Path(""), dir).Want(0).Stdout, want)
	}
}

func runRefuses(t *testing.T, a, _ *rig.Host) {
	dir := rig.Dir(t)
	for _, tc := range []struct {
		script string
		status int
		words  string
	}{
		{`run "$1/f" echo ran`, 64, "not on a leasefs mount"},
		{`run "$1/jobs/f" echo ran`, 64, "is leasefs mounted"},
		{`run ../f echo ran`, 64, "MOUNTPOINT/LOCKSPACE/NAME"},
		{`run .status echo ran`, 64, "not a leasefs resource"},
		{`run .hosts/1 echo ran`, 64, "not a leasefs resource"},
		{`run "$PWD/" echo ran`, 64, "not a leasefs resource"},
		{`run unmade/ echo ran`, 64, "no slash after the name"},
		{`run file true; run file/ echo ran`, 64, "no slash after the name"},
		{`run file true; run file/f echo ran`, 64, `"file" is not a directory`},
		{`run -nq unmade echo ran`, 64, "unknown option -q;"},
		{`run -no unmade echo ran`, 64, "unknown option -o; leave it out"},
		{`run -nc 'echo ran' unmade`, 64, "sh -c"},
		{`run -se unmade echo ran`, 64, "choose one"},
		{`run $(printf %0256d 0) echo ran`, 64, "256 bytes, and the limit is " + rig.ByFormat("255", "48")},
		{`run unmade`, 64, "FILE and COMMAND"},
		{`run -w -1 unmade echo ran`, 64, `--wait is "-1"`},
		{`run -nE256 unmade echo ran`, 64, "0 to 255"},
		{`run -sx unmade echo ran`, 64, "choose one"},
		{`run unmade -c 'echo ran'`, 64, "sh -c"},
		{`run unmade no-such-command`, 127, "no-such-command"},
		{`run unmade /etc/passwd`, 126, "permission denied"},
		{`run theirs true; ` + asNobody + `"$LEASEFS" run theirs echo ran`, 77, "--group"},
	} {
		wantEqual(t, tc.script, inDir(t, a, tc.script, dir).Want(tc.status, tc.words).Stdout, "")
	}
	wantEqual(t, "what was made", inDir(t, a, `ls -A "$1"; ls unmade`, dir).Wait().Stdout, "")
}

func runWaits(t *testing.T, a, b *rig.Host) {
	holder := b.Hold("busy")
	r := inDir(t, a, `for o in -n -nE0 '-w 0' '-w.2 -E 9' '--nb --conflict-exit-code=3'; do run $o busy echo ran; echo $?; done`).Wait()
	wantEqual(t, "statuses, and not a word", r.Stdout+r.Stderr, "1\n0\n1\n9\n3\n")
	quitter, waiter := inDir(t, a, `exec "$LEASEFS" run busy echo ran`), inDir(t, a, `run -w 2m busy echo ran`)
	rig.Eventually(t, "it waits", func() bool { return a.Label("busy", "waiter") != "" })
	quitter.Signal(syscall.SIGTERM)
	wantEqual(t, "output", quitter.Want(143).Stdout, "")
	holder.Signal(syscall.SIGKILL)
	waiter.Want(0, "ran")
	inDir(t, a, `run -w 0.000001 busy echo ran`).Want(0, "ran")
}

func runShares(t *testing.T, a, b *rig.Host) {
	inDir(t, a, `LEASEFS_TOKEN=9 run -s data "$LEASEFS" run -ns "$1" sh -c 'echo "${LEASEFS_TOKEN-unset}"; "$LEASEFS" run -n data true'`,
		b.Path("data")).Want(1, "unset\n")
}

func runPassesSignals(t *testing.T, a, _ *rig.Host) {
	job := inDir(t, a, `exec env --default-signal "$LEASEFS" run s bash -c 'for s in HUP QUIT USR1 USR2; do trap "echo $s" $s; done
		trap "exit 5" TERM; sleep 600 & echo $! ready; while :; do wait; done'`).AwaitOutput("ready")
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2} {
		job.Signal(sig)
		job.AwaitOutput(unix.SignalName(sig)[3:])
	}
	job.Signal(syscall.SIGTERM)
	child, _ := strconv.Atoi(strings.Fields(job.Want(5).Stdout)[0])
	wantEqual(t, "its child is alive", rig.Alive(child), false)
}

func runOutlastsItsJob(t *testing.T, a, b *rig.Host) {
	log := filepath.Join(rig.Dir(t), "log")
	inDir(t, a, `run d bash -c '(setsid bash -c "exec 100<&-; sleep 0.3; flock -n $0 true; echo \$? >$1" &); exit 4' "$@"; echo $?; cat "$2"`,
		b.Path("d"), log).Want(0, "4\n1\n")

	job := inDir(t, a, `exec "$LEASEFS" run --hold-at-least 1h d sh -c 'echo $$; exit 3'`).AwaitOutput("\n")
	rig.Eventually(t, "the command ends", func() bool { return rig.Read("/proc/"+strings.TrimSpace(job.Stdout())+"/stat") == "" })
	inDir(t, b, `run -w 0.3 d true`).Want(1)
	job.Signal(syscall.SIGTERM)
	job.Want(3)
	began := time.Now()
	inDir(t, b, `run -n --hold-at-least 0.5 d true`).Want(0)
	wantEqual(t, "it held for long enough", time.Since(began) >= 500*time.Millisecond, true)
}

func runOnATerminal(t *testing.T, a, b *rig.Host) {
	holder := inDir(t, b, `exec 9>tty; printf 'a\033[2Jb' >&9; echo held; exec sleep 600`).AwaitOutput("held")
	tty := rig.NewTerminal(t)
	const command = `trap 'echo interrupt $((++n))' INT; trap 'echo $n in all; exit 6' USR1
		read -r line; echo "read $line"; while :; do sleep 600 & wait; done`
	shell := inDir(t, a, `exec <"$1" >"$1" 2>&1; set -m; "$LEASEFS" run tty bash -c "$2"; echo "stopped $?"; read -r; fg >/dev/null`, tty.Path, command)
	tty.Await(fmt.Sprintf(`, process %d bash: a\x1b[2Jb`, holder.PID))
	tty.Await(`waiting for "tty", which is held by ` + b.Label(".status", "host_name"))
	run := rig.Children(shell.PID)[0]
	holder.Signal(syscall.SIGKILL)
	tty.Type("words\n").Await("read words")
	rig.Must(t, syscall.Kill(run, syscall.SIGINT))
	tty.Await("interrupt 1")
	tty.Type("\x1a").Await("stopped 148")
	tty.Type("\n")
	rig.Eventually(t, "it runs again", func() bool { return !strings.Contains(rig.Read(fmt.Sprint("/proc/", run, "/status")), "(stopped)") })
	tty.Type("\x03").Await("interrupt 2")
	time.Sleep(200 * time.Millisecond) // for a second copy to arrive
	rig.Must(t, syscall.Kill(run, syscall.SIGUSR1))
	tty.Await("2 in all")
	shell.Want(6)
}

func TestRunReportsAHelperThatCannotStart(t *testing.T) {
	t.Parallel()
	binary := ownBinary(t)
	h := newMount(t, rig.Binary())

	holder := h.Hold("r")
	job := rig.Start(t, `exec "$2" run "$1" echo ran`, h.Path("r"), binary)
	rig.Eventually(t, "it waits", func() bool {
		return strings.Contains(rig.Leasefs(t, "status", h.Path("r")).Wait().Stdout, strconv.Itoa(job.PID))
	})
	rig.Must(t, syscall.Chmod(binary, 0o644))
	holder.Signal(syscall.SIGKILL)
	wantEqual(t, "output", job.Want(74, "starting the job").Stdout, "")

	// With more descriptors in flight than it may open, the supervisor cannot add the lease's.
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	rig.Must(t, err)
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	rig.Must(t, unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(slices.Repeat(pair[:1], 250)...), nil, 0))
	r := rig.Start(t, `ulimit -n 200; setpriv --bounding-set -sys_resource,-sys_admin "$LEASEFS" run "$1" echo ran`, h.Path("r")).Want(74, "cannot tie the job", "starting the job")
	wantEqual(t, "output", r.Stdout, "")
	rig.Start(t, `flock -n "$1" true`, h.Path("r")).Want(0)
}
