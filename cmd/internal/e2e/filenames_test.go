package e2e

import (
	"os"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestLeasesStandWhenANamedFileIsRenamed(t *testing.T) {
	t.Parallel()
	for name, mount := range map[string]func(t *testing.T, file string) *rig.Host{
		"named": func(t *testing.T, file string) *rig.Host {
			rig.Init(t, file)
			return rig.Mount(t, file)
		},
		"through a link": func(t *testing.T, file string) *rig.Host {
			rig.Init(t, file)
			link := rig.Dir(t) + "/link"
			rig.Must(t, os.Symlink(file, link))
			return rig.Mount(t, link)
		},
		"made by the mount": func(t *testing.T, file string) *rig.Host {
			return rig.Mount(t, file, "--create", "jobs", "--io-timeout", "1")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := rig.Dir(t)
			h := mount(t, dir+"/old")
			holder, generation := h.Hold("r"), h.Label(".status", "generation")
			rig.Must(t, os.Rename(dir+"/old", dir+"/new"))
			inMount(t, rig.Mount(t, dir+"/new"), `flock -n jobs/r true`).Want(1)
			time.Sleep(time.Second) // several checks of the file
			inMount(t, h, `flock -n jobs/other cat jobs/.status`).Want(0, "state joined\n", "generation "+generation+"\n", "storage "+dir+"/new\n")
			wantEqual(t, "the holder runs", holder.Running(), true)

			rig.Init(t, dir+"/old")
			holder.Wait()
			h.AwaitLog("removed or replaced")
		})
	}
}

func TestRmdirWhereAnOpenNameCannotBeUnlinked(t *testing.T) {
	t.Parallel()
	dir := rig.Dir(t)
	h := rig.Mount(t, rig.Share(t, dir), "--create", "jobs", "--io-timeout", "1")
	inMount(t, h, `mkdir new && flock new/r true && rm new/r`).Want(0)
	wantFiles(t, dir, "jobs.leases new.leases")
	inMount(t, h, `rmdir new`).Want(0)
	wantFiles(t, dir, "jobs.leases")
}
