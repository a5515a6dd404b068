package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// oldStorage is what a conversion can begin with.
var oldStorage = map[string]func(t *testing.T, flags ...string) []string{
	"sanlock":     func(t *testing.T, flags ...string) []string { return []string{rig.SanlockStorage(t, flags...)} },
	"three disks": func(t *testing.T, flags ...string) []string { return rig.NativeDisks(t, 3, flags...) },
}

func fromEachFormat(t *testing.T, flags []string, test func(t *testing.T, old []string, fresh string)) {
	t.Parallel()
	for name, storage := range oldStorage {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, storage(t, flags...), filepath.Join(rig.Dir(t), "new"))
		})
	}
}

// convert merges stderr into stdout, where it can be awaited.
func convert(t *testing.T, old []string, flags ...string) *rig.Job {
	return rig.Start(t, `exec "$LEASEFS" convert --resources 100 "$@" 2>&1`, slices.Concat(flags, old)...)
}

// leaveValue mounts, writes the value of "r", and unmounts. It returns its token.
func leaveValue(t *testing.T, disks []string, value string) int {
	h := mountDisks(t, disks)
	token := tokenIn(t, inDir(t, h, `( printf %s "$1" >.lvb/r; cat r ) 9>r`, value).Want(0).Stdout)
	rig.Leasefs(t, "umount", h.Mountpoint).Want(0)
	return token
}

func wantValueAndHigherToken(t *testing.T, disks []string, value string, token int) {
	t.Helper()
	h := mountDisks(t, disks)
	wantEqual(t, "the value", inDir(t, h, `cat .lvb/r`).Want(0).Stdout, value)
	wantEqual(t, "the token has risen", takeToken(t, h, "r") > token, true)
	rig.Leasefs(t, "umount", h.Mountpoint).Want(0)
}

func TestConvertKeepsEverythingAndRetiresTheOld(t *testing.T) {
	fromEachFormat(t, []string{"--hosts", "2"}, func(t *testing.T, old []string, fresh string) {
		h := mountDisks(t, old)
		const list = `find . -path ./.lvb -prune -o -path ./.hosts -prune -o -printf '%y %P\n' | sort`
		names := inDir(t, h, `touch 'a b' a%2Fb gone; rm gone; mkdir -p d/e 2>/dev/null && touch d/e/.r; touch r; `+list).Want(0).Stdout
		convert(t, old, "--to", fresh).Want(65, "is using")
		wantFiles(t, filepath.Dir(fresh), "")
		rig.Leasefs(t, "umount", h.Mountpoint).Want(0)
		token := leaveValue(t, old, "kept")

		disks := []string{fresh, fresh + "2", rig.Loop(t, rig.Blank(t, 32*mib), 512)}
		uuid := strings.TrimSpace(rig.Leasefs(t, append([]string{"convert", "--hosts", "9", "--ttl", "20", "--to", disks[0], "--to", disks[1], "--to", disks[2]}, old...)...).
			Want(0, "the loss of 1 of its 3 disks", "takes 20s", "9 hosts", "retired").Stdout)
		wantValueAndHigherToken(t, disks, "kept", token)
		wantEqual(t, "the names", inDir(t, mountDisks(t, disks, "--uuid", uuid, "--host-id", "9"), list).Want(0).Stdout, names)

		rig.StartMount(t, old[0], old[1:]...).Want(65, "was converted")
		rig.StartMount(t, old[0], append(old[1:], "--create", "jobs", "--format", "native")...).Want(65, "was converted")
		convert(t, old, "--to", fresh+"4").Want(65, "converted already", uuid)
	})
}

func TestConvertThatIsKilledLosesNothing(t *testing.T) {
	fromEachFormat(t, nil, func(t *testing.T, old []string, fresh string) {
		token := leaveValue(t, old, "kept")
		// Once the new file has its name, two seconds pass before it is in service.
		first := convert(t, old, "--to", fresh)
		rig.Eventually(t, "the copy is made", func() bool { _, err := os.Stat(fresh); return err == nil })
		first.Signal(syscall.SIGKILL)
		first.Want(137)
		rig.StartMount(t, old[0], old[1:]...).Want(65, "convert")
		rig.StartMount(t, fresh).Want(65, "has not finished")

		convert(t, old, "--to", fresh).Want(0, "retired")
		wantValueAndHigherToken(t, []string{fresh}, "kept", token)
	})
}

func TestConvertIsInterruptedWhileItRetiresTheOld(t *testing.T) {
	t.Parallel()
	old, fresh := []string{rig.SanlockStorage(t)}, filepath.Join(rig.Dir(t), "new")
	token := leaveValue(t, old, "kept")
	// With this T it waits for longer than the test would.
	retiring := func() *rig.Job {
		return convert(t, old, "--to", fresh, "--ttl", endlessTTL).AwaitOutput("in case another has just come")
	}
	job := retiring()
	job.Signal(syscall.SIGINT)
	job.Want(74, "nothing is lost")
	wantFiles(t, filepath.Dir(fresh), "")
	wantValueAndHigherToken(t, old, "kept", token)

	job = retiring()
	job.Signal(syscall.SIGKILL)
	job.Want(137)
	rig.StartMount(t, old[0]).Want(65, "convert")
	convert(t, old, "--to", fresh).Want(0, "starting over")
	wantValueAndHigherToken(t, []string{fresh}, "kept", token+1)
}

func TestConvertRefusesWhatWouldNotFit(t *testing.T) {
	fromEachFormat(t, []string{"--sector-size", "4096", "--hosts", "2"}, func(t *testing.T, old []string, fresh string) {
		h := mountDisks(t, old)
		inDir(t, h, `touch a b`).Want(0)
		rig.Leasefs(t, "umount", h.Mountpoint).Want(0)
		value := strings.Repeat("v", 513)
		token := leaveValue(t, old, value)
		convert(t, old, "--to", fresh, "--sector-size", "512").Want(64, `the value of "r" is 513 bytes`)
		convert(t, old, "--to", fresh, "--resources", "2").Want(64, "3 names, and room for 2")
		convert(t, old, "--to", old[0]).Want(64, "not converted in place")
		convert(t, old, "--to", fresh, "--to", fresh+"2").Want(64, "use 1, 3 or 5")
		convert(t, old, "--to", rig.SanlockStorage(t)).Want(65, `holds lockspace "jobs"`)
		convert(t, old).Want(64, "--to NEW")
		wantFiles(t, filepath.Dir(fresh), "")

		convert(t, old, "--to", fresh, "--sector-size", "4096").Want(0)
		wantValueAndHigherToken(t, []string{fresh}, value, token)
	})
}

func TestSanlockCannotJoinWhatWasConverted(t *testing.T) {
	t.Parallel()
	old, sanlock := rig.SanlockStorage(t), rig.StartSanlock(t, "peer")
	space := func(id int) string { return fmt.Sprintf("jobs:%d:%s:0", id, old) }
	sanlock.Client("add_lockspace", "-s", space(2), "-o", "1").Want(0)
	convert(t, []string{old}, "--to", old+".new").Want(65, "is using")
	sanlock.Client("rem_lockspace", "-s", space(2)).Want(0)
	convert(t, []string{old}, "--to", old+".new").Want(0)
	for _, id := range []int{1, 2, 2000} {
		sanlock.Client("add_lockspace", "-s", space(id), "-o", "1").Want(1)
	}
}
