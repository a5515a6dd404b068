package restart

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

func TestOwnChildIsLeftAlone(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "f"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	child := exec.Command("flock", file.Name(), "true")
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		t.Fatal(err)
	} else if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	for call := 0; call != unix.SYS_FLOCK; {
		if call, _, err = proc.Syscall(child.Process.Pid); os.IsPermission(err) {
			t.Fatal(err)
		}
	}
	Fail(child.Process.Pid, unix.SYS_FLOCK, unix.ENOLCK, func(uint64) bool { return true })
	if file.Close(); child.Wait() != nil {
		t.Errorf("it ends with %v", child.ProcessState)
	}
}
