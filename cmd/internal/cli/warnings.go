package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// announceFormat says what was made, and warns of a place that is unfit for it.
func announceFormat(path, name string, newFile bool) {
	if abs, err := realPath(path); err == nil && newFile {
		say(fmt.Sprintf("made a new file %s with lockspace %q; only hosts that share this very file exclude each other", abs, name))
	} else {
		say(fmt.Sprintf("formatted %s as lockspace %q", path, name))
	}
	warnIfSoft(path)
	var st unix.Statfs_t
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && unix.Statfs(path, &st) == nil && st.Type == unix.TMPFS_MAGIC {
		say(fmt.Sprintf("warning: %s is on tmpfs, which no other machine sees and a reboot empties", path))
	}
}

// warnIfSoft warns of a file on an NFS mount that gives up on writes. The server
// may still carry one out, and nothing tells the host when it no longer can.
func warnIfSoft(path string) (warned bool) {
	var st unix.Statx_t
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("nfs", "nfs4"))
	if err != nil || len(mounts) == 0 || unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, 0, &st) != nil {
		return false
	}
	point := softMount(mounts, int(st.Dev_major), int(st.Dev_minor))
	if point != "" {
		say(fmt.Sprintf("warning: %s is a soft NFS mount, where a write that has failed may still land; mount it with -o hard", point))
	}
	return point != ""
}

func softMount(mounts []*mountinfo.Info, major, minor int) string {
	for _, m := range mounts {
		options := strings.Split(m.VFSOptions, ",")
		if m.Major == major && m.Minor == minor && (slices.Contains(options, "soft") || slices.Contains(options, "softerr")) {
			return m.Mountpoint
		}
	}
	return ""
}
