package files

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestADeviceThatCannotBeOpenedNeedsNoDrain(t *testing.T) {
	dir := t.TempDir()
	s := NewSet(false, patience)
	defer s.Close()
	must(t, Drain(patience, s.Late(dir+"/missing", new(Group))))

	// What lies behind this is not known.
	must(t, os.Symlink("circle", dir+"/circle"))
	if err := Drain(patience, s.Late(dir+"/circle", new(Group))); !errors.Is(err, unix.ELOOP) {
		t.Errorf("got %v", err)
	}

	const localUse = 60 // a major number that no driver has
	if err := unix.Mknod(dir+"/detached", unix.S_IFBLK|0o600, int(unix.Mkdev(localUse, 0))); err != nil {
		t.Skip("making a device node needs root")
	}
	must(t, Drain(patience, s.Late(dir+"/detached", new(Group))))
}
