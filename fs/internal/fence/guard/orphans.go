package guard

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/leasefs/leasefs/fs/internal/fence/holders"
	"golang.org/x/sys/unix"
)

// StopOrphans stops the holders of daemons that have died, in case their guards
// have too: those of the lockspace with that key, or with none of that device.
func StopOrphans(ctx context.Context, runDir, key string, device uint64, how Stop) error {
	entries, err := os.ReadDir(runDir)
	for _, e := range entries {
		if err == nil && strings.HasPrefix(e.Name(), key) && strings.HasSuffix(e.Name(), tableSuffix) {
			err = stopOrphan(ctx, filepath.Join(runDir, e.Name()), func(t *Table) bool { return key != "" || t.device == device }, how)
		}
	}
	return err
}

func stopOrphan(ctx context.Context, path string, wanted func(*Table) bool, how Stop) error {
	t, err := openTable(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if !wanted(t) || unix.Flock(int(t.memory.File.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil {
		return t.unmap()
	}
	_ = t.openRunDir()
	how.Terminate, how.Tended = t.Begin(holders.Crash), func() bool { return false }
	if err := t.StopHolders(ctx, how); err != nil {
		return errors.Join(err, t.unmap())
	}
	return t.Close()
}
