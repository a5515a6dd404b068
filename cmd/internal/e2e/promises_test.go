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
