package storage

import (
	"fmt"
	"os"

	"github.com/leasefs/leasefs/cmd/internal/plain"
	"golang.org/x/sys/unix"
)

// AnnounceFormat says what was made, and warns of a place that is unfit for it.
func AnnounceFormat(path, name string, newFile bool) {
	if abs, err := realPath(path); err == nil && newFile {
		plain.Say(fmt.Sprintf("made a new file %s with lockspace %q; only hosts that share this very file exclude each other", abs, name))
	} else {
		plain.Say(fmt.Sprintf("formatted %s as lockspace %q", path, name))
	}
	var st unix.Statfs_t
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || unix.Statfs(path, &st) != nil {
		return
	}
	switch st.Type {
	case unix.TMPFS_MAGIC:
		plain.Say(fmt.Sprintf("warning: %s is on tmpfs, which no other machine sees and a reboot empties", path))
	case unix.OVERLAYFS_SUPER_MAGIC:
		plain.Say(fmt.Sprintf("warning: %s is in the upper layer of an overlay file system, which no other machine or container sees", path))
	}
}
