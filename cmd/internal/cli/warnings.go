package cli

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// announceFormat says what was made, and warns of a place that is unfit for it.
func announceFormat(path, name string, newFile bool) {
	if abs, err := realPath(path); err == nil && newFile {
		say(fmt.Sprintf("made a new file %s with lockspace %q; only hosts that share this very file exclude each other", abs, name))
	} else {
		say(fmt.Sprintf("formatted %s as lockspace %q", path, name))
	}
	var st unix.Statfs_t
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || unix.Statfs(path, &st) != nil {
		return
	}
	switch st.Type {
	case unix.TMPFS_MAGIC:
		say(fmt.Sprintf("warning: %s is on tmpfs, which no other machine sees and a reboot empties", path))
	case unix.OVERLAYFS_SUPER_MAGIC:
		say(fmt.Sprintf("warning: %s is in the upper layer of an overlay file system, which no other machine or container sees", path))
	}
}
