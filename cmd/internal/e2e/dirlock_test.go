package e2e

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestDirectoriesCanBeWalkedButNotLocked(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "busybox")
	rig.NeedProgram(t, "perl")
	h := rig.Cluster(t, 1)[0]
	inMount(t, h, `touch jobs/needle`).Want(0)
	for _, dir := range []string{".", "jobs", "jobs/", "jobs/.lvb", "jobs/.hosts"} {
		for _, script := range []string{
			`flock "$1" echo ran`, `flock -ns "$1" echo ran`, `exec 9<"$1" && flock 9 && echo ran`,
			`dash -c '(flock 9 && echo ran) 9<"$0"' "$1"`, `busybox sh -c '(flock 9 && echo ran) 9<"$0"' "$1"`,
		} {
			if r := inMount(t, h, script, dir).Wait(); r.Status == 0 || r.Stdout != "" || !strings.Contains(r.Stderr, "No locks available") {
				t.Errorf("%s, on %s: %+v", script, dir, r)
			}
		}
	}
	h.AwaitLog("lock a file in it")

	for _, walker := range []string{
		`ls -R`, `find`, `du -a`, `grep -rl needle .`, `tar -cvf /dev/null .`, `echo */*`, `dash -c 'echo */*'`, `df . && sync . && ls jobs`,
		`busybox ls -R`, `busybox find`, `busybox du -a`, `busybox grep -rl needle .`,
		`perl -e 'sysopen(D, "jobs", 0) and chdir D and print <*>'`,
	} {
		inMount(t, h, walker).Want(0, "needle")
	}
	found := 0
	rig.Must(t, filepath.Walk(h.Mountpoint, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Name() == "needle" {
			found++
		}
		return err
	}))
	wantEqual(t, "the resource and its value", found, 2)
}
