package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// directoryCluster returns a directory with one lockspace, and mounts of it.
func directoryCluster(t *testing.T, count int) (string, []*rig.Host) {
	dir := rig.Dir(t)
	rig.Init(t, dir)
	var hosts []*rig.Host
	for range count {
		hosts = append(hosts, rig.StartMount(t, dir, "--io-timeout", "1", "--hosts", "8"))
	}
	for _, h := range hosts {
		h.Ready()
	}
	return dir, hosts
}

func wantFiles(t *testing.T, dir, want string) {
	t.Helper()
	wantEqual(t, "the directory", rig.Start(t, `echo $(ls -A "$1")`, dir).Want(0).Stdout, want+"\n")
}

func TestInitAndCreateInADirectory(t *testing.T) {
	t.Parallel()
	dir, mnt := rig.Dir(t), rig.Dir(t)
	rig.Leasefs(t, "mount", dir, mnt).Want(65, "check that the share is mounted")
	rig.Start(t, `echo "server:/x $1 nfs defaults" >"$2"; export LIBMOUNT_FSTAB=$2
		"$LEASEFS" init "$1" jobs; echo $?; "$LEASEFS" mount --create jobs "$1" "$3"`, dir, rig.Dir(t)+"/fstab", mnt).Want(64, "64\n", "not mounted")
	rig.Leasefs(t, "init", dir, "../jobs").Want(64, "dot")
	uuid := strings.TrimSpace(rig.Leasefs(t, "init", dir, "jobs", "--io-timeout", "1", "--format", rig.Format()).Want(0, "made a new file "+dir+"/jobs.leases").Stdout)
	rig.Leasefs(t, "init", dir, "jobs").Want(65, `holds lockspace "jobs"`)
	rig.Must(t, os.Rename(dir+"/jobs.leases", dir+"/taken.leases"))
	rig.Leasefs(t, "init", dir, "jobs", "--force").Want(65, "already, in "+dir+"/taken.leases")
	rig.StartMount(t, dir, "--create", "taken").Want(65, "holds something else")
	wantFiles(t, dir, "taken.leases")

	var racers []*rig.Host
	for range 3 {
		racers = append(racers, rig.StartMount(t, dir, "--create", "more", "--io-timeout", "1"))
	}
	one := rig.StartMount(t, dir, "--uuid", uuid)
	for _, h := range racers {
		wantEqual(t, "the tree", tree(t, h.Ready()), "jobs/ more/")
	}
	wantFiles(t, dir, "more.leases taken.leases")
	wantEqual(t, "the tree with --uuid", tree(t, one.Ready()), "jobs/")
	inMount(t, one, `mkdir new`).Want(1, "Operation not permitted")
	inMount(t, racers[0], `mkdir taken`).Want(1, "File exists")
}

func TestMkdirAndRmdirReachOtherHosts(t *testing.T) {
	t.Parallel()
	dir, hosts := directoryCluster(t, 2)
	a, b := hosts[0], hosts[1]
	inMount(t, a, `mkdir .x; mkdir `+strings.Repeat("n", 48)+`; rmdir nothing jobs/.hosts; `+asNobody+`mkdir x`).
		Want(1, "Invalid argument", "not permitted", "name too long", "No such file", "Permission denied")
	holder := inMount(t, a, `mkdir "new: one" && exec 9>"new: one/r" && cat "new: one/r" && exec sleep 600`).AwaitOutput("num_hosts 8")
	wantFiles(t, dir, "jobs.leases new: one.leases")
	b.AwaitLog(`msg=joined lockspace="new: one"`) // with nobody looking
	inMount(t, b, `mkdir "new: one"; rmdir "new: one"; flock -n "new: one/r" true`).Want(1, "File exists", "Directory not empty")

	// A file that is renamed in the directory is the same lockspace still.
	generation := "generation " + a.Label("../new: one/.status", "generation") + "\n"
	rig.Must(t, os.Rename(dir+"/new: one.leases", dir+"/renamed"))
	inMount(t, b, `flock -n "new: one/r" true`).Want(1)
	inMount(t, a, `flock -n "new: one/other" cat "new: one/.status"`).Want(0, "state joined\n", generation, "storage "+dir+"/renamed\n")
	wantEqual(t, "the holder runs", holder.Running(), true)
	holder.Signal(syscall.SIGKILL)
	holder.Wait()

	rig.Must(t, os.Link(dir+"/renamed", dir+"/link"))
	inMount(t, a, `rm new*/* && rmdir new*`).Want(1, "Operation not permitted")
	rig.Must(t, os.Remove(dir+"/link"))
	inMount(t, a, `rmdir new*`).Want(0)
	inMount(t, b, `: >"new: one/r"`).Want(1, "No such file")
	wantFiles(t, dir, "jobs.leases")
	for _, h := range hosts {
		wantEqual(t, "the tree", tree(t, h), "jobs/")
		rig.Eventually(t, "the lockspace's guard has gone", func() bool { return len(h.Helpers("lease-guard")) == 1 })
		rig.Eventually(t, "its file is closed", func() bool {
			return !strings.Contains(rig.Start(t, `ls -l /proc/$1/fd`, fmt.Sprint(h.PID)).Wait().Stdout, dir+"/.leasefs-removing")
		})
	}

	// B is still joined to the old file, and has it cached, when it next locks.
	inMount(t, b, `flock jobs/r true`).Want(0)
	inMount(t, a, `rm jobs/r && rmdir jobs && mkdir jobs`).Want(0)
	a.Hold("r")
	inMount(t, b, `flock -n jobs/r true`).Want(1)
	wantEqual(t, "B's UUID", b.Label(".status", "uuid"), a.Label(".status", "uuid"))
}

func TestRacingMkdirAndRmdirNeverGiveTwoHolders(t *testing.T) {
	t.Parallel()
	dir, hosts := directoryCluster(t, 3)
	var jobs []*rig.Job
	for _, h := range hosts {
		jobs = append(jobs, inMount(t, h, `mkdir once && echo made`))
	}
	made := 0
	for _, job := range jobs {
		made += strings.Count(job.Wait().Stdout, "made")
	}
	wantEqual(t, "mkdirs that succeeded", made, 1)

	// Each host works in the lockspace, and removes it whenever it can. Every
	// second round begins when all have joined, and the others at once.
	work := rig.Dir(t)
	for round := range 6 {
		if round%2 == 0 {
			for _, h := range hosts {
				inMount(t, h, `mkdir -p x && flock x/r true`).Want(0)
			}
		}
		jobs = nil
		for _, h := range hosts {
			jobs = append(jobs, inMount(t, h, `for _ in 1 2 3; do
					mkdir x; flock x/r sh -c 'mkdir $0/in || echo two holders; echo held; sleep 0.02; rmdir $0/in' "$1"
					rm x/r; rmdir x && echo removed
				done`, work))
		}
		all := ""
		for _, job := range jobs {
			r := job.Wait()
			all += r.Stdout + r.Stderr
		}
		if !strings.Contains(all, "held") || !strings.Contains(all, "removed") ||
			regexp.MustCompile("two holders|No locks|Input/output").MatchString(all) {
			t.Fatalf("round %d:\n%s", round, all)
		}
	}
	inMount(t, hosts[0], `mkdir -p x && rm -f x/r && rmdir x`).Want(0)
	wantFiles(t, dir, "jobs.leases once.leases")
}

func TestNoLeaseInAFileThatWasReplaced(t *testing.T) {
	t.Parallel()
	for _, asDirectory := range []bool{false, true} {
		t.Run(fmt.Sprint("directory ", asDirectory), func(t *testing.T) {
			t.Parallel()
			dir := rig.Dir(t)
			rig.Init(t, dir)
			storage := dir + "/jobs.leases"
			if asDirectory {
				storage = dir
			}
			h := rig.Mount(t, storage)
			holder := h.Hold("held")
			late := inMount(t, h, `touch jobs/r; exec 9<jobs/r; rm "$1/jobs.leases"; "$LEASEFS" init "$1" jobs --io-timeout 1 --format $LEASEFS_TEST_FORMAT; ! flock -n 9`, dir)
			uuid := strings.TrimSpace(late.Want(0).Stdout)
			if r := holder.Wait(); r.Status != 143 && r.Status != 137 { // SIGKILL follows SIGTERM at once
				t.Errorf("the holder ended with %d", r.Status)
			}
			if asDirectory {
				h.Await(".status", "uuid", uuid)
				inMount(t, h, `flock -n jobs/new ls jobs`).Want(0, "new\n")
				return
			}
			h.AwaitLog("cannot rejoin yet")
			inMount(t, h, `ls; cat jobs/.status; flock -n jobs/r true`).Want(71, "state failed\n", "was removed or replaced")
		})
	}
}

func TestMkdirRefusesWhatLayBeneathTheShare(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	share, point := rig.Dir(t), rig.Dir(t)
	rig.Init(t, share)
	rig.Run(t, "mount", "--bind", share, point)
	t.Cleanup(func() { _ = syscall.Unmount(point, syscall.MNT_DETACH) }) // if the test ends early
	h, two := rig.StartMount(t, point), rig.StartMount(t, share, rig.Dir(t))
	inMount(t, two.Ready(), `mkdir new; rmdir jobs`).Want(1, "'jobs': Operation not permitted")
	wantFiles(t, share, "jobs.leases")
	h.Ready()
	rig.Run(t, "umount", "--lazy", point)
	inMount(t, h, `mkdir new`).Want(1, "Input/output error")
	h.AwaitLog("is the share mounted?")
	wantFiles(t, point, "")
}

func TestACachedSizeHidesNoResource(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t)
	hosts := rig.Mounts(t, storage, rig.CachingPath(t, storage))
	hosts[0].Hold("new")
	inMount(t, hosts[1], `cat jobs/new; flock -n jobs/new true`).Want(1, "state exclusive\n")

	// A mount asks about its file so often that it seldom has a stale size. One read does.
	file := rig.Blank(t, mib)
	onStorage(t, rig.CachingPath(t, file), func(f *blockio.File) error {
		sector := make([]byte, 512)
		if err := f.Read(sector, 2*mib, rig.Patience); !errors.Is(err, blockio.ErrPastEnd) {
			t.Errorf("before the file has grown: %v", err)
		}
		writeSector(t, file, 2*mib, sector)
		return f.Read(sector, 2*mib, rig.Patience)
	})
}

func TestWatchdogCoversALockspaceMadeLater(t *testing.T) {
	t.Parallel()
	dir, dog := rig.Dir(t), rig.NewWatchdog(t, time.Second, watchdogOptions)
	rig.Init(t, dir)
	h := rig.Mount(t, dir, "--io-timeout", "1", "--group", "65534", "--watchdog", dog.Path, "--fence-timeout", watchedFence.String())
	inMount(t, h, `mkdir gone && rmdir gone && mkdir later`).Want(0)
	holder := rig.Start(t, unstoppable, h.Mountpoint+"/later/r").AwaitOutput("held")
	rig.Must(t, os.Remove(dir+"/later.leases"))
	rig.Eventually(t, "the machine is reset", func() bool { reset, _ := dog.State(); return !reset.IsZero() })
	holder.Signal(syscall.SIGKILL)
}
