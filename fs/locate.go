package fs

import (
	"path/filepath"

	"github.com/leasefs/leasefs/fs/internal/fence/holders"
	"github.com/leasefs/leasefs/fs/internal/mounts"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// Locate returns the leasefs mount that a path is on, and the path within it.
// The mountpoint is empty if the path is on none.
func Locate(path string) (mountpoint, within string, err error) {
	if path, err = mounts.Resolve(path); err != nil {
		return "", "", err
	}
	m, err := mounts.Containing(path)
	if err != nil || m == nil || m.FSType != mounts.Type {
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
	holding, ours := map[uint64][]Process{}, proc.NewMounts(mounts.Type)
	for _, pid := range pids {
		files, _ := ours.Files(pid, nil)
		for _, f := range files {
			known := holding[f.Inode]
			if f.Device != device || !holders.ShowsHolder(f.Flags) || len(known) > 0 && known[len(known)-1].PID == pid {
				continue
			}
			if p, err := proc.Read(pid); err == nil {
				holding[f.Inode] = append(known, Process{pid, p.Command})
			}
		}
	}
	return holding, err
}
