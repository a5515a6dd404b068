package e2e

import (
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// The image was copied while host 2 held "kept", after "gone" had been deleted at lver 3.
func TestFormatVersionOneOpensWhole(t *testing.T) {
	t.Parallel()
	h := rig.Mount(t, image(t, "leasefs-1"), "--uuid", "6bbfaf14-3a72-4378-8be4-5ad4ac080263")
	rig.Start(t, `cd "$1"; ls; cat kept .hosts/2; flock gone cat gone`, h.Path("")).Want(0,
		"kept\nmagic", "num_hosts 4\n", "holder 2 1 unknown web2\nprocess 2 14620 bash\nnote dumping\n", "fence_timeout 3\n", "token 6\n")
}

func TestLockspaceWithoutAnIndexKeepsItsResources(t *testing.T) {
	t.Parallel()
	h := rig.Mount(t, image(t, "resource-num-hosts-8"), "--host-id", "9")
	rig.Start(t, `cd "$1"/demo; touch new; rm res1`, h.Mountpoint).Want(1, "'new': Operation not permitted", "'res1': Operation not permitted")
	rig.Start(t, `flock -n "$1"/demo/res1 true`, h.Mountpoint).Want(71)
	h.AwaitLog("host ID 9 is above the resource's num_hosts of 8")
}
