package e2e

import (
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// The image was copied while web2 held "kept", after web1 had made and deleted "gone".
func TestNativeVersionOneOpensWhole(t *testing.T) {
	t.Parallel()
	storage := image(t, "native-1")
	rig.Leasefs(t, "check", storage).Want(0, "6 resources: 0 problems")
	h := rig.Mount(t, storage, "--host-id", "3", "--io-timeout", "1")
	inDir(t, h, `ls; cat kept reboot '.lvb/team a/deep/.naïve' .status`).Want(0,
		"kept\nonce\nreboot\nteam a\n", "lver 1798705141929778\n", "process 2 8353 bash\nnote dumping\n",
		"state pinned\nslots 1 2\npin 1 2026-12-31T08:19:01Z web1\npin_note kernel upgrade\nhello\n", "56efac7a-1a96-4d35-bb8a-641626b03c8d")
	inDir(t, h, `flock -n reboot true`).Want(1)
	inDir(t, h, `(( $(flock kept sed -n 's/^token //p' kept) > 1798705141929778 )) && export TZ=UTC && "$LEASEFS" history once && "$LEASEFS" history kept`).
		Want(0, "web1  sh       1798705141729567  2026-12-31 08:19:01  2026-12-31 08:19:01  exit 3\n", " lost\n")
}
