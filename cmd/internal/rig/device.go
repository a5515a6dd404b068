package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Run runs a program that must succeed, and returns its output.
func Run(t testing.TB, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// Blank returns a file of zeros.
func Blank(t testing.TB, size int64) string {
	t.Helper()
	path := filepath.Join(Dir(t), "disk.img")
	Must(t, os.WriteFile(path, nil, 0o644))
	Must(t, os.Truncate(path, size))
	return path
}

// Loop returns a block device over a file. Each has a page cache of its own, so
// two over one file agree only through direct I/O, as two machines would.
func Loop(t testing.TB, file string, sectorSize int, flags ...string) string {
	t.Helper()
	return CachedLoop(t, file, append(flags, "--direct-io=on", "--sector-size", strconv.Itoa(sectorSize))...)
}

// CachedLoop is a loop device as losetup makes it by default, without direct I/O.
func CachedLoop(t testing.TB, file string, flags ...string) string {
	t.Helper()
	NeedRoot(t)
	device := Run(t, "losetup", append(flags, "--find", "--show", file)...)
	t.Cleanup(func() {
		// The read-only flag would outlive the device.
		Run(t, "blockdev", "--setrw", device)
		Run(t, "losetup", "--detach", device)
	})
	return device
}

// FileSystem runs mount with the arguments and a new directory, and returns that.
func FileSystem(t testing.TB, args ...string) string {
	t.Helper()
	NeedRoot(t)
	dir := filepath.Join(Dir(t), "fs")
	Must(t, os.Mkdir(dir, 0o755))
	Run(t, "mount", append(args, dir)...)
	t.Cleanup(func() { Run(t, "umount", "--lazy", dir) })
	return dir
}

// Ext4 returns a new file system of that size.
func Ext4(t testing.TB, size int64, sectorSize int, options string) string {
	t.Helper()
	device := Loop(t, Blank(t, size), sectorSize)
	Run(t, "mkfs.ext4", "-q", "-m", "0", "-b", "4096", device)
	return FileSystem(t, "-o", options, device)
}
