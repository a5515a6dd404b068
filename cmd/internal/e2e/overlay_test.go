package e2e

import (
	"os"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// overlay returns a new mount of the two layers.
func overlay(t *testing.T, lower, upper string) string {
	return rig.FileSystem(t, "-t", "overlay", "-o", "index=off,lowerdir="+lower+",upperdir="+upper+",workdir="+rig.Dir(t), "none")
}

// lowerLayers runs a test on each kind of layer, given a way to show a directory as one.
func lowerLayers(t *testing.T, test func(t *testing.T, show func(dir string) string)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) { test(t, func(dir string) string { return dir }) })
	t.Run("remote", func(t *testing.T) { test(t, func(dir string) string { return rig.Share(t, dir) }) })
}

var overlayWords = []string{"unsafe for leases", "lower layer", "bind mount"}

func TestAFileInALowerLayerIsRefusedAndNotCopied(t *testing.T) {
	lowerLayers(t, func(t *testing.T, show func(string) string) {
		lower, upper := rig.Dir(t), rig.Dir(t)
		rig.Init(t, lower)
		rig.Run(t, "truncate", "-s", "8M", lower+"/.blank")
		merged := overlay(t, show(lower), upper)
		file := merged + "/jobs.leases"
		rig.StartMount(t, file).Want(65, overlayWords...)
		rig.StartMount(t, merged).Want(65, overlayWords...)
		rig.StartMount(t, merged, "--create", "jobs").Want(65, overlayWords...)
		rig.StartMount(t, merged+"/.blank", "--create", "jobs").Want(65, overlayWords...)
		rig.Leasefs(t, "init", "--force", file, "jobs").Want(65, overlayWords...)
		wantNoRepair(t, merged, overlayWords)
		rig.Leasefs(t, "direct", "init", "-s", "jobs:0:"+file+":0").Want(1, overlayWords...)
		wantEqual(t, "the tree", tree(t, rig.Mount(t, file, "--read-only")), "jobs/")
		wantFiles(t, upper, "")
		rig.StartMount(t, rig.CachedLoop(t, file)).Want(65, overlayWords...)
	})
}

func TestAFileThatWasCopiedUpIsRefused(t *testing.T) {
	lowerLayers(t, func(t *testing.T, show func(string) string) {
		// The lower layer was an upper one once, as in an image that was built.
		lower, upper := rig.Dir(t), rig.Dir(t)
		build := overlay(t, rig.Dir(t), lower)
		rig.Init(t, build+"/single")
		rig.Init(t, build+"/linked")
		rig.Must(t, os.Link(build+"/linked", build+"/link"))
		first := overlay(t, show(lower), upper)
		rig.Start(t, `: >>"$1/single"; : >>"$1/linked"`, first).Want(0)
		// A second mount has cached nothing about where the copies came from.
		for _, merged := range []string{first, overlay(t, show(lower), upper)} {
			rig.StartMount(t, merged+"/single").Want(65, overlayWords...)
			rig.StartMount(t, merged+"/linked").Want(65, overlayWords...)
		}
	})
}

func TestAFileMadeInTheUpperLayerWorks(t *testing.T) {
	t.Parallel()
	lower, upper := rig.Dir(t), rig.Dir(t)
	merged := overlay(t, lower, upper)
	rig.Leasefs(t, "init", merged+"/new", "jobs", "--io-timeout", "1", "--format", rig.Format()).Want(0, "warning", "upper layer")
	rig.Start(t, `head -c 4M /dev/zero >"$1"; "$LEASEFS" init "$1" jobs --io-timeout 1 --format $LEASEFS_TEST_FORMAT`, merged+"/zeros").Want(0, "warning", "upper layer")
	again := overlay(t, lower, upper)
	for _, h := range rig.Mounts(t, again+"/new", again+"/zeros") {
		inMount(t, h, `flock jobs/r true`).Want(0)
	}
	// The kernel gives no handles for the files of this one.
	remote := overlay(t, rig.Share(t, lower), rig.Dir(t))
	rig.Init(t, remote)
	inMount(t, rig.Mount(t, remote), `flock jobs/r true`).Want(0)
}
