package env

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Machine digests three things, since clones share some of them. Only root may
// read the firmware's UUID, so to other users this is another machine.
func (Real) Machine() uint64 { return machine() }

var machine = sync.OnceValue(func() uint64 {
	// What is missing is left out each time.
	name, _ := os.Hostname()
	installation, _ := os.ReadFile("/etc/machine-id")
	firmware, _ := os.ReadFile("/sys/class/dmi/id/product_uuid")
	digest := sha256.Sum256(bytes.Join([][]byte{[]byte("leasefs"), []byte(name), installation, firmware}, []byte{0}))
	return max(1, binary.LittleEndian.Uint64(digest[:]))
})

// Boot goes by the kernel's own ID. Some containers cover that with one of theirs.
func (Real) Boot() uint32 {
	const path = "/proc/sys/kernel/random/boot_id"
	var fs unix.Statfs_t
	id, err := os.ReadFile(path)
	if err != nil || unix.Statfs(path, &fs) != nil || fs.Type != unix.PROC_SUPER_MAGIC {
		return 0
	}
	return crc32.ChecksumIEEE(id)
}

// Namespace is the inode of the network namespace, which a socket keeps in use.
func (r Real) Namespace() uint64 {
	var st unix.Stat_t
	if unix.Stat("/proc/self/ns/net", &st) != nil {
		return r.Random()
	}
	return st.Ino
}

// Reserve binds an abstract socket. That needs no directory, and outlasts
// SIGKILL for as long as any thread is stuck in the kernel.
func (Real) Reserve(name string) (release func(), err error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("making a Unix socket: %w", err)
	}
	socket := os.NewFile(uintptr(fd), name)
	release = func() { _ = socket.Close() }
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: "@leasefs/" + name}); err != nil {
		release()
		return nil, fmt.Errorf("binding a Unix socket: %w", err)
	}
	return release, nil
}
