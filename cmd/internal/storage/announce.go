package storage

import (
	"fmt"
	"os"

	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/lease"
	"golang.org/x/sys/unix"
)

// Announce says what was made, and what that can be relied on for.
func (disks Disks) Announce(info lease.Info) {
	for _, d := range disks {
		if abs, err := realPath(d.Path); err == nil && d.IsNew {
			plain.Say(fmt.Sprintf("made a new file %s with lockspace %q; only hosts that share this very file exclude each other", abs, info.Name))
		} else {
			plain.Say(fmt.Sprintf("formatted %s as lockspace %q", d.Path, info.Name))
		}
	}
	disks.WarnOfPrivate()
	if info.Format != lease.Native {
		return
	}
	loss := "but not the loss of its one disk"
	if len(disks) > 1 {
		loss = fmt.Sprintf("and the loss of %d of its %d disks", len(disks)/2, len(disks))
	}
	plain.Say(fmt.Sprintf("holders survive an outage under %gs, %s", (5 * info.IOTimeout).Seconds(), loss))
	plain.Say(fmt.Sprintf("a takeover from a dead host takes %gs", (8*info.IOTimeout + info.FenceTimeout).Seconds()))
	plain.Say(fmt.Sprintf("the native format has room here for %d hosts and %d resources", info.Hosts, info.Resources))
}

// WarnOfPrivate tells of those that other machines cannot see.
func (disks Disks) WarnOfPrivate() {
	for _, d := range disks {
		warnOfPrivate(d.Path)
	}
}

func warnOfPrivate(path string) {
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
