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
	c := rig.Mount(t, storage, "--host-id", "2", "--host-name", "C")
	wantEqual(t, "the holder", c.Label("r", "holder"), "2 1 dead ")
	for _, path := range []string{c.Mountpoint, storage} {
		rig.Leasefs(t, "status", "--wait", "0", path).Want(0, "expired  host 2 dead")
		rig.Leasefs(t, "status", "--wait", "0", "--json", path).Want(0, `"holders":[{"host_id":2,"generation":1,"host_name":null,`)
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

func TestPathWithColonsGetsItsCure(t *testing.T) {
	t.Parallel()
	dir := rig.Dir(t)
	const disk, escaped = "pci-0000:00:1f.2-ata-1", `pci-0000\:00\:1f.2-ata-1`
	rig.Start(t, `cd "$1"; mkdir mnt; "$LEASEFS" init "$2" jobs; : >scsi-0:0`, dir, disk).Want(0)
	for _, tc := range []struct {
		command string
		status  int
		words   string
	}{
		{"mount -s jobs:1:" + disk + ":0 mnt", 64, "'" + escaped + "'"},
		{"mount -r jobs:r:" + disk + ":0 mnt", 64, "'" + escaped + "'"}, // it reads as two disks
		{"mount -r jobs:r:first:0:" + disk + ":0 mnt", 64, "'" + escaped + "'"},
		{"direct dump " + disk, 1, "'" + escaped + "'"},
		{"direct dump scsi-0:0", 1, `'scsi-0\:0'`},
		{"direct lookup -x jobs:" + disk + ":1M", 1, "'" + escaped + "'"},
		{"mount -s jobs:1:not:attached:0 mnt", 64, `a colon in a path is written \:`},
		{"direct dump not:attached", 1, `a colon in a path is written \:`},
		{"direct read_leader -s jobs:1:" + escaped + ":0", 0, "space_name jobs"},
	} {
		rig.Start(t, `cd "$1"; "$LEASEFS" $2`, dir, tc.command).Want(tc.status, tc.words)
	}
}
