package e2e

import (
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestNewerWdmdMustHaveOpenedItsWatchdog(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	storage := rig.Storage(t)
	mount := func(opened uint32) *rig.Host {
		return rig.StartMountBy(t, rig.StartNewerWdmd(t, opened), storage, "--watchdog", "wdmd", "--fence-timeout", "60")
	}
	mount(0).Want(74, "could not open its watchdog with a timeout of 60s")
	mount(30).Want(74, "could not open its watchdog with a timeout of 60s")
	rig.Start(t, `cat "$1"`, mount(60).Ready().PathInside(".status")).Want(0, "protection wdmd")
}

func TestIPMIWatchdog(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	storage, dog := rig.Storage(t), rig.NewIPMIWatchdog(t)
	mount := func(action string) *rig.Host {
		modules := rig.Dir(t)
		rig.Start(t, `cd "$1"; mkdir -p ipmi_watchdog/parameters; [ -z "$2" ] || echo "$2" >ipmi_watchdog/parameters/action`, modules, action).Want(0)
		return rig.StartMountBy(t, rig.Binding(modules, "/sys/module"), storage, "--watchdog", dog.Path, "--fence-timeout", "60")
	}
	for action, words := range map[string]string{"none": `its action is "none"`, "": "cannot tell its action"} {
		mount(action).Want(64, words)
		awaitDisarmed(t, dog)
	}
	h := mount("power_cycle").Ready()
	rig.Start(t, `cat "$1"`, h.PathInside(".status")).Want(0, "protection watchdog")
	_, deadline := dog.State()
	wantEqual(t, "it is stopped", deadline.IsZero(), false)
	h.Signal(syscall.SIGTERM)
	h.Want(0)
	awaitDisarmed(t, dog)
}
