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
		if err == nil && strings.HasPrefix(e.Name(), key) && strings.HasSuffix(e.Name(), boardSuffix) {
			err = stopOrphan(ctx, filepath.Join(runDir, e.Name()), func(b *Board) bool { return key != "" || b.device == device }, how)
		}
	}
	return err
}

func stopOrphan(ctx context.Context, path string, wanted func(*Board) bool, how Stop) error {
	b, err := openBoard(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if !wanted(b) || unix.Flock(int(b.memory.File.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil {
		return b.unmap()
	}
	_ = b.openTables()
	how.Terminate, how.Tended = b.Begin(holders.Crash), func() bool { return false }
	if err := b.StopHolders(ctx, how); err != nil {
		return errors.Join(err, b.unmap())
	}
	return b.Close()
}
