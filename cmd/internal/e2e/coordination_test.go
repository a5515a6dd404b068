package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// namedHosts are mounts of one native lockspace, called host0, host1 and so on.
func namedHosts(t *testing.T, count int, flags ...string) (hosts []*rig.Host) {
	t.Helper()
	rig.NeedRoot(t)
	storage := rig.Storage(t, "--format", "native", "--ttl", "4")
	for i := range count {
		hosts = append(hosts, rig.Mount(t, storage, append([]string{"--ttl", "4", "--host-name", fmt.Sprint("host", i)}, flags...)...))
	}
	return hosts
}

// follow runs a block of docs/coordination.md on a host. The programs that it names are one script.
func follow(t *testing.T, h *rig.Host, language, words, program string) *rig.Job {
	t.Helper()
	all := blocks(t, "docs/coordination.md", language)
	recipe := all[slices.IndexFunc(all, func(b string) bool { return strings.Contains(b, words) })]
	if _, command, ok := strings.Cut(recipe, " root "); ok {
		recipe = command
	}
	return rig.Start(t, `cd "$1"; ln -s "$LEASEFS" leasefs; PATH=$PWD:$PATH
		for name in backup build.sh reboot server follow.sh; do printf '#!/bin/sh\n%s\n' "$2" >$name; chmod +x $name; done
		`+strings.ReplaceAll(recipe, "/mnt/leases", h.Mountpoint), rig.Dir(t), program)
}

// outcomes returns each hold of a history as "HOST COMMAND OUTCOME STATUS".
func outcomes(t *testing.T, h *rig.Host, name string) string {
	t.Helper()
	var history struct {
		Holds []struct {
			Host    string `json:"host_name"`
			Command string
			Outcome string
			Status  int `json:"exit_status"`
		}
	}
	rig.Must(t, json.Unmarshal([]byte(rig.Leasefs(t, "history", "--json", h.Path(name)).Want(0).Stdout), &history))
	return fmt.Sprint(history.Holds)
}

func TestOncePerPeriodRunsOnOneHostEvenIfThatDies(t *testing.T) {
	t.Parallel()
	hosts, log := namedHosts(t, 3), filepath.Join(rig.Dir(t), "log")
	var calls []*rig.Job
	for _, h := range hosts {
		calls = append(calls, follow(t, h, "crontab", "--once-per", "echo ran >>"+log))
	}
	for _, call := range calls {
		wantEqual(t, "its words", call.Want(0).Stderr, "")
	}
	wantEqual(t, "the runs", rig.Read(log), "ran\n")

	once := func(h *rig.Host, args ...string) *rig.Job {
		return rig.Leasefs(t, slices.Concat([]string{"run", "--once-per", "520w", "-E", "7"}, args[1:], []string{h.Path("r"), "sh", "-c", args[0]})...)
	}
	first := once(hosts[0], "echo began; sleep 600").AwaitOutput("began")
	once(hosts[1], "true", "--retry-failed").Want(7)
	crash(t, hosts[0])
	first.Want(75)
	hosts[1].Await("r", "state", "expired")
	once(hosts[1], "true").Want(7)
	once(hosts[1], "exit 3", "--retry-failed").Want(3)
	once(hosts[2], "true").Want(7)
	once(hosts[2], "true", "--retry-failed").Want(0)
	once(hosts[1], "true", "--retry-failed").Want(7)
	wantEqual(t, "the history", outcomes(t, hosts[2], "r"), "[{host0 sh lost 0} {host1 sh exited 3} {host2 sh exited 0}]")

	// A success counts although the lease is never released in good order.
	rig.Start(t, `cd "$2"; export retry="$LEASEFS run --once-per 520w --retry-failed"
		script -fqec 'echo $$ >pid; exec $retry --hold-at-least 600 '"$1 true" log >/dev/null </dev/null &
		until grep -qs "keeping the lease" log; do sleep 0.05; done
		kill -KILL "$(<pid)"; $retry -w 600 -E 7 "$1" true`, hosts[1].Path("t"), rig.Dir(t)).Want(7)

	rig.Leasefs(t, "run", "--once-per", "1", hosts[1].Path("s"), "true").Want(0)
	rig.Eventually(t, "the next period has come", func() bool {
		return rig.Leasefs(t, "run", "--once-per", "1", hosts[2].Path("s"), "true").Wait().Status == 0
	})
}

func TestSlotsAdmitTwoInOrderAndAreFenced(t *testing.T) {
	t.Parallel()
	hosts := namedHosts(t, 3)
	build := func(h *rig.Host) *rig.Job {
		return follow(t, h, "sh", "build.sh", `echo "building${LEASEFS_TOKEN-}."; exec sleep 600`)
	}
	first, second := build(hosts[0]).AwaitOutput("building."), build(hosts[1]).AwaitOutput("building.")
	wantEqual(t, "the slots", hosts[2].Label("builds", "slots"), "2 2")
	rig.Leasefs(t, "status", hosts[2].Path("builds")).Want(0, "2 slots", "host0", "host1")
	rig.Leasefs(t, "run", "--slots", "3", hosts[2].Path("builds"), "true").Want(64, "2, not 3")
	rig.Leasefs(t, "run", "-n", "--slots", "2", hosts[0].Path("builds"), "true").Want(1)
	rig.Start(t, `flock -n "$1" true || flock -ns "$1" true || rm "$1"`, hosts[2].Path("builds")).Want(1, "busy")

	var waiters []*rig.Job
	for _, h := range hosts[1:] {
		waiters = append(waiters, build(h))
		rig.Eventually(t, "it waits", func() bool {
			return strings.Count(rig.Start(t, `cat "$1"`, h.Path("builds")).Want(0).Stdout, "\nwaiter ") == len(waiters)
		})
	}
	crash(t, hosts[0])
	first.Want(75)
	waiters[0].AwaitOutput("building.")
	wantEqual(t, "the second waiter's output", waiters[1].Stdout(), "")
	second.SignalGroup(syscall.SIGTERM)
	waiters[1].AwaitOutput("building.")
}

func TestRollingRebootTakesTwoHostsAtATime(t *testing.T) {
	t.Parallel()
	hosts := namedHosts(t, 3, "--group", "65534")
	reboot := func(h *rig.Host) *rig.Job { return follow(t, h, "sh", "&& reboot", "echo rebooting") }
	boot := func(h *rig.Host) *rig.Job { return follow(t, h, "sh", "unpin", "") }
	file := hosts[2].Path("reboot")
	boot(hosts[0]).Want(0, "does not exist")
	for _, h := range []*rig.Host{hosts[0], hosts[0], hosts[1]} {
		reboot(h).Want(0, "rebooting")
	}
	crash(t, hosts[0])
	rig.Leasefs(t, "umount", hosts[1].Mountpoint).Want(0)
	rig.Leasefs(t, "pin", "-n", "--slots", "2", file).Want(1)
	rig.Leasefs(t, "pin", "-w", "5", "-E", "9", "--slots", "2", file).Want(9) // past the ttl
	rig.Leasefs(t, "pin", "--slots", "3", file).Want(64, "2, not 3")
	rig.Start(t, `cat "$1"; "$LEASEFS" status "$1"`, file).Want(0, "state pinned\n", "Z host0\npin_note kernel upgrade\n", "host1 (", " pin ")
	boot(hosts[2]).Want(0, "host0 and host1 has")

	third := reboot(hosts[2])
	rig.Eventually(t, "it waits", func() bool { return hosts[2].Label("reboot", "waiter") != "" })
	boot(hosts[0].Restart()).Want(0)
	third.Want(0, "rebooting")

	rig.Leasefs(t, "unpin", "--force", file).Want(64, "name one with --host")
	rig.Start(t, asNobody+`"$LEASEFS" unpin --force --host host1 "$1"`, file).Want(77, "root")
	rig.Start(t, `setpriv --reuid 65533 --regid 65533 --clear-groups "$LEASEFS" unpin "$1"`, file).Want(77)
	rig.Leasefs(t, "unpin", "--force", "--host", "host1", file).Want(0, "host1")
	rig.Leasefs(t, "unpin", "--force", hosts[0].Path("reboot")).Want(0, "host2")
	rig.Start(t, `flock -n "$1" true`, file).Want(0)
	wantEqual(t, "the history", outcomes(t, hosts[0], "reboot"), "[{host0  unpinned 0} {host1  unpinned 0} {host2  unpinned 0} {host2 flock released 0}]")
}

func TestInterruptedPinLeavesNone(t *testing.T) {
	t.Parallel()
	hosts := namedHosts(t, 2)
	holder, pin := hosts[0].Hold("r"), rig.Leasefs(t, "pin", hosts[1].Path("r"))
	rig.Eventually(t, "it waits", func() bool { return hosts[0].Label("r", "waiter") != "" })
	pin.Signal(syscall.SIGTERM)
	pin.Want(143)
	holder.Signal(syscall.SIGTERM)
	rig.Start(t, `flock "$1" true`, hosts[1].Path("r")).Want(0)
}

func TestFollowersSeeEachLeaderAndNote(t *testing.T) {
	t.Parallel()
	hosts, gate := rig.Cluster(t, 2), filepath.Join(rig.Dir(t), "gate")
	file := hosts[1].Path("leader")
	follower := follow(t, hosts[1], "sh", "leasefs watch", `echo "following $1."`)
	lines, objects := rig.Leasefs(t, "watch", hosts[1].Path(".flock/leader")).AwaitOutput("free - -\n"), rig.Leasefs(t, "watch", "--json", file)
	leader := follow(t, hosts[0], "sh", "--note 10", `echo "token $LEASEFS_TOKEN"; step() { until rm `+gate+` 2>/dev/null; do sleep 0.05; done; }
		step; echo 10.0.0.2:6380 >&$LEASEFS_FD; step; printf '\033x' >/dev/fd/$LEASEFS_FD; step`)
	for _, note := range []string{"10.0.0.2:6379", "10.0.0.2:6380", "x1bx"} {
		follower.AwaitOutput(note + ".\n")
		lines.AwaitOutput(note + "\n")
		objects.AwaitOutput(note + `"]`)
		rig.Start(t, `touch "$1"`, gate).Want(0)
	}
	who := fmt.Sprint("exclusive ", hosts[0].Label(".status", "host_name"), " ", rig.Label(leader.Want(0).Stdout, "token"))
	lines.AwaitOutput("x1bx\nfree - -\n")
	wantPlain(t, "the lines", lines.Stdout())
	if want := fmt.Sprintf("free - -\n%s 10.0.0.2:6379\n%[1]s 10.0.0.2:6380\n", who); !strings.HasPrefix(lines.Stdout(), want) {
		t.Errorf("got %q; want it to begin with %q", lines.Stdout(), want)
	}

	crash(t, hosts[1])
	lines.AwaitOutput("unknown - -\n")
	rig.Start(t, `"$LEASEFS" run --note again "$1" sleep 600`, hosts[0].Path("leader"))
	hosts[1].Restart()
	lines.AwaitOutput(" again\n")
}

func TestHistoryAndLogTellHowEachHoldEnded(t *testing.T) {
	t.Parallel()
	hosts := namedHosts(t, 2)
	a, b := hosts[0], hosts[1]
	rig.Start(t, `flock "$1" true; "$LEASEFS" run "$2" sh -c 'kill -KILL $$'; "$LEASEFS" run -s "$1" true`, a.Path("r"), b.Path("r")).Want(0)
	asked := b.Hold("r")
	rig.Leasefs(t, "request", a.Path("r")).Want(0)
	asked.Want(143)
	b.Hold("r")
	rig.Leasefs(t, "umount", "--force", b.Mountpoint).Want(0)
	a.Hold("r")
	wantEqual(t, "the history", outcomes(t, a, "r"),
		"[{host0 flock released 0} {host1 sh exited 137} {host0 true exited 0} {host1 bash lost 0} {host1 bash lost 0} {host0 bash held 0}]")
	rig.Leasefs(t, "history", a.Path("r")).Want(0, "OUTCOME", "exit 137", a.Label("r", "token"))
	a.AwaitLog("level=INFO msg=granted lockspace=jobs name=r")
	a.AwaitLog("level=INFO msg=released lockspace=jobs name=r")
}

func TestCoordinationRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	native, old := namedHosts(t, 1)[0].Path("r"), rig.SanlockCluster(t, 1)[0].Path("r")
	for _, command := range []string{"run --slots 2 $1 echo ran", "run --once-per 1d $1 echo ran", "pin $1", "unpin $1", "history $1"} {
		wantEqual(t, command+" has printed", rig.Start(t, `"$LEASEFS" `+command, old).Want(65, "leasefs convert").Stdout, "")
	}
	for command, words := range map[string]string{
		"run --slots 0 $1 true": "1 to 255", "run --slots 2 -s $1 true": "only one of those", "run --retry-failed $1 true": "once per period",
		"run --once-per daily $1 true": "1d or 1w", "run --once-per 9999999w $1 true": "ten years", "run --note $(printf %0129d 0) $1 true": "129 bytes",
		"pin /tmp/r": "not on a leasefs mount", "watch /tmp/r": "not on a leasefs mount", "history $1": "no such file", "unpin --host x $1": "--force", "pin": "one FILE",
	} {
		rig.Start(t, `"$LEASEFS" `+command, native).Want(64, words)
	}
}
