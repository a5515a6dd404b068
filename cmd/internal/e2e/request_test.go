package e2e

import (
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// together runs subtests side by side in their parent's share of -parallel.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

func TestRequests(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t)
	a, b := rig.StartMount(t, storage, "--host-id", "1"), rig.StartMount(t, storage, "--host-id", "2")
	a.Ready()
	b.Ready()
	bystanders := []*rig.Job{a.Hold("other"), sharer(t, a.Path("shared"))}

	together(t, map[string]func(*testing.T){
		"only the holder is stopped": func(t *testing.T) {
			holder := rig.Start(t, `exec flock -F "$1" sh -c 'echo held; exec sleep 600'`, a.Path("one")).AwaitOutput("held")
			reader := rig.Start(t, `exec 8<"$1"; echo reading; exec sleep 600`, a.Path("one")).AwaitOutput("reading")
			next := rig.Start(t, `exec flock -F "$1" sh -c 'echo held; exec sleep 600'`, a.Path("one")).AwaitBlocked()
			rig.Leasefs(t, "request", b.Path("one")).Want(0, "asked host 1 ")
			holder.Want(143)
			next.AwaitOutput("held")
			time.Sleep(3 * rig.T) // the asker goes on calling
			wantEqual(t, "the next holder lives", next.Running(), true)
			rig.Leasefs(t, "request", a.Path("one"), "--force").Want(0, "asked host 1 ")
			next.Want(137)
			wantEqual(t, "the reader lives", reader.Running(), true)
		},
		"descendants keep the job's leases": func(t *testing.T) {
			log := rig.Dir(t) + "/log"
			job := rig.Start(t, stubborn+`touch "$1.both"; exec 7<"$1.both" 8>"$1.too" 9>"$1"; flock -s 7; family 7<&- 8>&-; trap 'flock -u 9; flock -s 9; exit 3' TERM; wait`, a.Path("family"), log).AwaitOutput("ready")
			waiter := rig.Start(t, `exec flock "$1" sh -c 'echo new >>"$0"' "$2"`, b.Path("family"), log).AwaitBlocked()
			rig.Leasefs(t, "request", b.Path("family")).Want(0)
			wantEqual(t, "refused unlocks and downgrades", strings.Count(job.Want(3).Stderr, "No locks available"), 2)
			rig.Start(t, `exec 9<"$1.both"; flock -s 9 && flock -u 9 && ! flock -n 9`, a.Path("family")).Want(0)
			time.Sleep(rig.W) // SIGTERM is not followed by SIGKILL
			rig.Start(t, `flock -n "$1" true || flock -n "$1.too" true`, b.Path("family")).Want(1)
			wantEqual(t, "the waiter still waits", waiter.Running(), true)
			rig.Leasefs(t, "request", "--force", b.Path("family")).Want(0)
			waiter.Want(0)
			wantOldBeforeNew(t, log)
			rig.Start(t, `flock "$1.too" flock "$1.both" true`, b.Path("family")).Want(0)
		},
		"a handler may finish its work": func(t *testing.T) {
			job := rig.Start(t, `touch "$1"; exec 9<"$1"; flock -s 9; flock 9; sleep 600 &
				trap 'sleep 0.5 && flock "$1.log" true && flock "$1.log" true && echo saved >"$2"; exit' TERM; echo held; wait`,
				a.Path("upgraded"), a.Path(".lvb/upgraded")).AwaitOutput("held")
			rig.Start(t, `"$LEASEFS" request "$1" && flock "$1" cat "$2"`, b.Path("upgraded"), b.Path(".lvb/upgraded")).Want(0, "saved\n")
			job.Wait()
		},
		"refusals": func(t *testing.T) {
			rig.Start(t, `touch "$1"; cd "${1%/*}"; "$LEASEFS" request free`, b.Path("free")).Want(0, "nobody was asked")
			rig.Leasefs(t, "request", b.Path("shared")).Want(0, "nobody was asked")
			rig.Start(t, asNobody+`"$LEASEFS" request "$1"`, b.Path("other")).Want(77, "root, or the user who mounted")
			rig.Leasefs(t, "request", rig.Mount(t, storage, "--read-only").Path("other")).Want(77, "has joined")
			rig.Leasefs(t, "request").Want(64, "one FILE")
			rig.Leasefs(t, "request", b.Path("missing")).Want(64, "no such file")
			for _, path := range []string{storage, b.Mountpoint, b.Path(""), b.Path(".status"), b.Path(".lvb/other")} {
				rig.Leasefs(t, "request", path).Want(64, "is not a resource")
			}
		},
	})
	for _, job := range bystanders {
		wantEqual(t, "the holder of another lease lives", job.Running(), true)
	}
	wantEqual(t, "the generation", a.Label(".status", "generation"), "1")
}

// A job that outlasts a request's SIGTERM is left with orphans and no descriptor.
func TestFencingFinishesWhatARequestBegan(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for name, signal := range map[string]syscall.Signal{"the daemon is killed": syscall.SIGKILL, "the mount ends": syscall.SIGTERM} {
		tests[name] = func(t *testing.T) {
			h := newHandover(t, plainStorage)
			waiter := h.start(`exec 9>"$1" || exit; family; wait`)
			rig.Leasefs(t, "request", h.next.Path("r")).Want(0)
			h.old.AwaitLog("terminating holders on request")
			time.Sleep(rig.T / 2) // for its handler to make an orphan
			h.old.Signal(signal)
			h.finish(waiter)
		}
	}
	tests["the request was for its lease in another lockspace"] = func(t *testing.T) {
		other := rig.StartMount(t, rig.Storage(t))
		h := newHandover(t, plainStorage)
		waiter := h.start(`exec 8>` + other.Ready().Path("r") + ` 9>"$1"; family 8>&-; wait`)
		unrelated := rig.Start(t, `exec 9>"$1" || exit; trap '' TERM; echo held; exec sleep 600`, other.Path("unrelated")).AwaitOutput("held")
		rig.Start(t, `"$LEASEFS" request "$1" && "$LEASEFS" request "$2"`, other.Path("r"), other.Path("unrelated")).Want(0)
		other.AwaitLog("on request\" lockspace=jobs name=r ")
		other.AwaitLog("on request\" lockspace=jobs name=unrelated ")
		time.Sleep(rig.T / 2)
		h.old.Signal(syscall.SIGTERM)
		h.finish(waiter)
		wantEqual(t, "another job that has had a request lives", unrelated.Running(), true)
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}
