package fs

import (
	"path/filepath"
	"strings"

	"github.com/leasefs/leasefs/fs/internal/fuseconn"
	"github.com/leasefs/leasefs/fs/internal/holders"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/moby/sys/mountinfo"
)

// Locate returns the leasefs mount that a path is on, and the path within it.
// The mountpoint is empty if the path is on none.
func Locate(path string) (mountpoint, within string, err error) {
	if path, err = resolve(path); err != nil {
		return "", "", err
	}
	m, err := mountOf(path)
	if err != nil || m == nil || m.FSType != fuseconn.Type {
		return "", "", err
	}
	within, err = filepath.Rel(m.Mountpoint, path)
	return m.Mountpoint, within, err
}

// Process is a process on this machine.
type Process struct {
	PID     int
	Command string
}

// Holding returns, by inode, the processes with a holding descriptor on the mount
// that has this device number. Only root sees those of other users.
func Holding(device uint64) (map[uint64][]Process, error) {
	pids, err := proc.List()
	holding, mounts := map[uint64][]Process{}, proc.NewMounts(fuseconn.Type)
	for _, pid := range pids {
		files, _ := mounts.Files(pid, nil)
		for _, f := range files {
			known := holding[f.Inode]
			if f.Device != device || !holders.Holding(f.Flags) || len(known) > 0 && known[len(known)-1].PID == pid {
				continue
			}
			if p, err := proc.Read(pid); err == nil {
				holding[f.Inode] = append(known, Process{pid, p.Command})
			}
		}
	}
	return holding, err
}

// mountOf returns the mount that a resolved path is on.
func mountOf(path string) (deepest *mountinfo.Info, err error) {
	mounts, err := mountinfo.GetMounts(nil)
	for _, m := range mounts {
		above := strings.HasPrefix(path+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/")
		if above && (deepest == nil || len(m.Mountpoint) >= len(deepest.Mountpoint)) {
			deepest = m
		}
	}
	return deepest, err
}
