package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestSanlockReadsEveryGeometry(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "sanlock")
	for _, g := range []struct{ sector, align int }{{512, 1}, {4096, 1}, {4096, 2}, {4096, 4}, {4096, 8}} {
		z, a := fmt.Sprint(g.sector), fmt.Sprint(g.align, "M")
		t.Run(z+" "+a, func(t *testing.T) {
			dir := rig.Dir(t)
			rig.Start(t, `cd "$1"; for tool in sanlock "$LEASEFS"; do f=${tool##*/}.img; : >$f
				$tool direct init -s ls:0:$f:0 -o 3 -Z $2 -A $3; $tool direct init -r ls:r:$f:$3 -n 9 -Z $2 -A $3
				done; cmp sanlock.img leasefs.img`, dir, z, a).Want(0)

			storage := rig.SanlockStorage(t, "--sector-size", z, "--align", a)
			h := rig.Mount(t, storage, "--host-id", "3")
			rig.Start(t, `cd "$1"; touch gone; rm gone`, h.Path("")).Want(0)
			h.Hold("r")
			offset := fmt.Sprint(4 * g.align * mib)
			rig.Start(t, `sanlock direct lookup -x "jobs:$1:$2" -e r`, storage, fmt.Sprint(g.align*mib)).Want(0, "name r offset "+offset)
			rig.Start(t, `sanlock direct read_leader -s "jobs:3:$1:0"`, storage).Want(0, "owner_id 3\n", "io_timeout 1\n")
			leader := rig.Start(t, `sanlock direct read_leader -r "jobs:r:$1:$2"`, storage, offset).Want(0, "done 0\n", "owner_id 3\n").Stdout
			rig.Start(t, `cat "$1"`, h.Path("r")).Want(0, strings.TrimPrefix(leader, "read_leader done 0\n")+"state exclusive")

			rig.Leasefs(t, "umount", "--force", h.Mountpoint).Want(0)
			rig.Start(t, `diff <(sanlock direct dump "$1:0:64M" -f 2) <("$LEASEFS" direct dump "$1:0:64M" -f 2)`, storage).Want(0)
		})
	}
}
