package e2e

import (
	"errors"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func valueOf(resource string) string {
	return filepath.Join(filepath.Dir(resource), ".lvb", filepath.Base(resource))
}

func checkValue(t *testing.T, here, there string) {
	defer syscall.Close(mustOpen(t, here, syscall.O_CREAT|syscall.O_WRONLY))
	fd, appending := mustOpen(t, valueOf(here), syscall.O_RDWR), mustOpen(t, valueOf(here), syscall.O_WRONLY|syscall.O_APPEND)
	writeAt := func(text string, off int64) error {
		_, err := syscall.Pwrite(fd, []byte(text), off)
		return err
	}
	step := func(what string, got, want error, value string) {
		t.Helper()
		wantErr(t, what, got, want)
		wantEqual(t, "on another host, after "+what, rig.Read(valueOf(there)), value)
	}
	step("two writes", errors.Join(write(fd, "ab"), write(fd, "cd")), nil, "abcd")
	step("a write within", writeAt("X", 1), nil, "aXcd")
	step("a write beyond the end", writeAt("z", 6), nil, "aXcd\x00\x00z")
	step("ftruncate", syscall.Ftruncate(fd, 3), nil, "aXc")
	step("appending", errors.Join(write(appending, "1\x00"), write(appending, "2")), nil, "aXc1\x002")
	step("truncate", syscall.Truncate(valueOf(here), 2), nil, "aX")
	step("a write across the limit", writeAt("12", 511), syscall.EFBIG, "aX")
	step("a write far beyond it", writeAt("1", 1<<40), syscall.EFBIG, "aX")
	step("growing beyond it", syscall.Ftruncate(fd, 1<<40), syscall.EFBIG, "aX")
	full := strings.Repeat("v", 512)
	step("a whole sector", writeAt(full, 0), nil, full)
	step("one more byte", write(appending, "v"), syscall.EFBIG, full)
	step("O_TRUNC on another host", tryOpen(valueOf(there), syscall.O_WRONLY|syscall.O_TRUNC), syscall.ENOLCK, full)
	step("truncate on another host", syscall.Truncate(valueOf(there), 0), syscall.ENOLCK, full)
	step("flock", syscall.Flock(fd, try), syscall.ENOLCK, full)
	step("rm", syscall.Unlink(valueOf(here)), syscall.EPERM, full)
	step("O_TRUNC", tryOpen(valueOf(here), syscall.O_WRONLY|syscall.O_TRUNC), nil, "")
	wantErr(t, "no such resource", tryOpen(valueOf(here)+"2", 0), syscall.ENOENT)
	wantErr(t, "creating one", tryOpen(valueOf(here)+"2", syscall.O_CREAT), syscall.EPERM)
}

func checkValueNeedsItsHold(t *testing.T, here, there string) {
	holder := mustOpen(t, here, syscall.O_CREAT)
	wantErr(t, "before the hold", tryOpen(valueOf(here), syscall.O_WRONLY), syscall.ENOLCK)
	for name, how := range map[string]int{"an unlock": syscall.LOCK_UN, "a downgrade": share} {
		rig.Must(t, syscall.Flock(holder, try))
		fd := mustOpen(t, valueOf(here), syscall.O_WRONLY|syscall.O_TRUNC)
		rig.Must(t, errors.Join(write(fd, name), syscall.Flock(holder, how)))
		wantErr(t, "a write after "+name, write(fd, "x"), syscall.ENOLCK)
		wantErr(t, "an open after "+name, tryOpen(valueOf(here), syscall.O_WRONLY), syscall.ENOLCK)
		rig.Must(t, syscall.Flock(holder, try))
		wantErr(t, "a write under the hold that follows "+name, write(fd, "x"), syscall.ENOLCK)
		wantErr(t, "ftruncate under it", syscall.Ftruncate(fd, 0), syscall.ENOLCK)
		wantEqual(t, "the value", rig.Read(valueOf(there)), name)
	}
	old := mustOpen(t, valueOf(here), 0)
	syscall.Close(holder)
	wantErr(t, "rm, with the value still open", syscall.Unlink(here), nil)
	wantErr(t, "the deleted value", tryOpen(valueOf(there), 0), syscall.ENOENT)
	_, err := syscall.Pread(old, make([]byte, 16), 0)
	wantErr(t, "a descriptor on it", err, syscall.ESTALE)
	rig.Must(t, tryOpen(here, syscall.O_CREAT))
	wantErr(t, "a new resource's value", tryOpen(valueOf(there), 0), nil)
	wantEqual(t, "what it holds", rig.Read(valueOf(there)), "")
}

func TestValueBlockFromAShell(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), `space s f; resource s a/b f 1; Z=4096; space small g; resource small r g 1`)
	h := rig.Mount(t, dir, "--host-id", "1", "--group", "65534")
	inMount(t, h, `cd s; exec 9>a%2Fb; v=.lvb/a%2Fb; ls -l .lvb; echo a long one >$v; { echo one; echo two; } >$v; echo three | tee -a $v >/dev/null
		`+asNobody+`sh -c 'echo ONE 1<>$0' $v; `+asOther+`sh -c 'cat $0; : >$0' $v; wc -c <$v`).
		Want(0, "-rw-rw-r--", " a%2Fb\nONE\ntwo\nthree\n14\n", "Permission denied")
	inMount(t, h, `cat small/.lvb/r`).Want(1, "not supported")
	inMount(t, h, `: >small/.lvb/r`).Want(1, "not supported")
	inMount(t, h, `exec 9>small/r; : >small/.lvb/r`).Want(1, "not supported")
	inMount(t, rig.Mount(t, dir, "--read-only"), `cat s/.lvb/*; : >s/.lvb/a%2Fb`).Want(1, "three\n", "Read-only")

	holder := inMount(t, h, `exec 9>s/a%2Fb; echo held; exec sleep 600`).AwaitOutput("held")
	writer := inMount(t, h, `exec 9>s/.lvb/a%2Fb && cd / && echo open && exec sleep 600`).AwaitOutput("open")
	rig.Leasefs(t, "umount", "--force", h.Mountpoint).Want(0)
	wantStopped(t, holder)
	wantEqual(t, "one who has only the value open lives", writer.Running(), true)
}
