package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// In the daemon's reply, each of these bytes takes six.
func TestUmountNamesHoldsWhateverTheirNames(t *testing.T) {
	t.Parallel()
	name := strings.Repeat("&", 47)
	h := rig.Mount(t, filepath.Join(rig.Dir(t), "leases.img"), "--create", name)
	rig.Start(t, `for i in {1..9}; do exec {fd}>"$1$i" || exit; done; echo held; exec sleep 600`, filepath.Join(h.Mountpoint, name, name)).AwaitOutput("held")
	rig.Leasefs(t, "umount", h.Mountpoint).Want(1, name+"/"+name+"1 (taken by", "and 3 more")
}
