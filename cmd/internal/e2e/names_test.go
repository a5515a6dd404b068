package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestDeadHolderIsNotGivenItsSuccessorsName(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	storage := rig.Storage(t)
	b := rig.Mount(t, storage, "--host-id", "2", "--host-name", "B")
	b.Hold("r")
	wantEqual(t, "the holder", b.Label("r", "holder"), "2 1 live B")
	b.Signal(syscall.SIGKILL)
	b.Wait()
	c := rig.Mount(t, storage, "--host-id", "2", "--host-name", "C")
	// In the native format C has another slot, and frees B's.
	c.Await("r", "holder", rig.ByFormat("2 1 free B", "2 1 dead "))
	for _, path := range []string{c.Mountpoint, storage} {
		rig.Leasefs(t, "status", "--wait", "0", path).Want(0, rig.ByFormat("expired  B (2) free", "expired  host 2 dead"))
		rig.Leasefs(t, "status", "--wait", "0", "--json", path).Want(0, `"holders":[{"host_id":2,"generation":1,"host_name":`+rig.ByFormat(`"B"`, "null"))
	}
}

func TestJobOfRunIsShownByItsCommand(t *testing.T) {
	t.Parallel()
	hosts := rig.Cluster(t, 2)
	a, b, dir := hosts[0], hosts[1], rig.Dir(t)
	const run = `printf '#!/bin/sh\necho $$ began; sleep 600 100<&-\n' >"$2"; chmod +x "$2"; exec "$LEASEFS" run "$1" "$2"`
	job := rig.Start(t, run, a.Path("r"), dir+"/backup.sh").AwaitOutput("began")
	waiter := rig.Start(t, run, b.Path("r"), dir+"/a-name-of-more-than-15-bytes")
	rig.Eventually(t, "it waits", func() bool { l, _ := statusOf(t, b.Mountpoint); return len(l.Resources[0].LocalWaiters) > 0 })

	wantEqual(t, "the taker", b.Label("r", "process"), fmt.Sprintf("%s %d backup.sh", a.Label(".status", "host_id"), job.PID))
	rig.Leasefs(t, "status", b.Mountpoint).Want(0, fmt.Sprintf("backup.sh[%d]", job.PID), fmt.Sprintf("a-name-of-more-[%d]", waiter.PID))
	here := rig.Leasefs(t, "status", a.Mountpoint).Want(0, "  backup.sh["+strings.Fields(job.Stdout())[0]+"]")
	wantEqual(t, "helpers are shown", strings.Contains(here.Stdout, "lease-"), false)
	wantEqual(t, "what pgrep takes a waiter for", rig.Read(fmt.Sprintf("/proc/%d/comm", waiter.PID)), "leasefs\n")
}
