package holders

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/leasefs/leasefs/fs/internal/fence/births"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

func watchBirths(t *testing.T) *Lineage {
	if err := births.Watch(); err != nil && os.Getenv("LEASEFS_TEST_STRICT") == "" {
		t.Skipf("needs perf_event_open: %v", err)
	}
	lineage, err := OpenLineage(t.TempDir())
	must(t, err)
	return lineage
}

// startShell runs a script that answers each line with a PID.
func startShell(t *testing.T, script string) (shell proc.Process, ask func() int) {
	cmd := exec.Command("sh", "-c", script)
	cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	must(t, cmd.Start())
	t.Cleanup(func() { _, _ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL), cmd.Wait() })
	shell, err := proc.Read(cmd.Process.Pid)
	must(t, err)
	return shell, func() (pid int) {
		fmt.Fprintln(in)
		_, err := fmt.Fscanln(out, &pid)
		must(t, err)
		return pid
	}
}

// Looks at these would keep a machine that is always forking from ever being sure.
func TestOnlyWhatABystanderStartsAfterItsLookIsSkipped(t *testing.T) {
	lineage := watchBirths(t)
	for _, role := range []string{"bystander", "taker", "heir of the tag"} {
		parent, orphan := startShell(t, `while read -r _; do (sleep 60 & echo $!); done`)
		g := Grant{File: File{1, 1 << 30}, Name: NameOf("r")}
		if role != "bystander" {
			must(t, lineage.TagTaker(&g, parent, parent.PID, nil))
		}
		if role != "taker" {
			g.Takers = [2]proc.ID{}
		}
		s, before := newTracker(t, lineage).newSurvey([]Grant{g}), orphan()
		s.look(parent.PID)
		if early, late := s.isBystandersChild(before), s.isBystandersChild(orphan()); early || late != (role == "bystander") {
			t.Errorf("a %s's orphan from before its look is skipped: %v; one from after: %v", role, early, late)
		}
	}
}

// The holder stands for one that was sent the descriptor: it is no taker, and its child has no tag.
func TestChildThatAScanHasMissedIsFoundAfterItsParentHasExited(t *testing.T) {
	lineage := watchBirths(t)
	holder, ask := startShell(t, `sh -c 'read -r _; echo $$; read -r _; sleep 60 & echo $!; wait'; :`)
	child, g := ask(), Grant{File: File{1, 1 << 30}, Name: NameOf("r")}
	must(t, lineage.TagTaker(&g, holder, holder.PID, nil))
	g.Takers = [2]proc.ID{}

	tracker := newTracker(t, lineage)
	s := tracker.newSurvey([]Grant{g})
	s.look(child)
	s.look(holder.PID)
	missed := ask()
	s.settle(nil)
	tracker.Signal(unix.SIGTERM)
	for _, p := range tracker.tracked {
		for !exited(p.pidfd) {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(p.pidfd), Events: unix.POLLIN}}, -1)
		}
	}
	if none := tracker.Scan([]Grant{g}); none || !slices.Equal(slices.Collect(maps.Keys(tracker.tracked)), []int{missed}) {
		t.Errorf("none are left: %v; found %v, and want %d", none, tracker.Describe(), missed)
	}
}
