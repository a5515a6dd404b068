package fence

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/births"
	"github.com/leasefs/leasefs/fs/internal/fence/guard"
	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/fence/watchdog"
)

// retryPause is the rest between tries at a watchdog that is in use, or at starting a guard.
const retryPause = 100 * time.Millisecond

// Machine is the Fence that signals this machine's processes, and feeds its watchdog.
type Machine struct {
	log        *slog.Logger
	guardLog   guard.Log
	runDir     string
	protection string

	device uint64
	spawn  func(func())

	watchdog    *watchdog.Watchdog // nil if there is none
	stopFeeding func()
	unfed       atomic.Bool // feeding fails, so the watchdog may not be there for us
}

// Open prepares this process for stopping holders. Mounted must follow.
func Open(log *slog.Logger, guardLog guard.Log) (*Machine, error) {
	runDir, err := shared.RunDir()
	if err != nil {
		return nil, err
	}
	guard.Protect(runDir)
	if err := births.Watch(); err != nil && os.Geteuid() == 0 {
		log.Info("the kernel reports no forks, so orphans are followed as on a user's mount", "error", err)
	}
	return &Machine{log: log, guardLog: guardLog, runDir: runDir, protection: "guard"}, nil
}

// Mounted gives the device number of the mount's files, and a cheap way to start a goroutine.
func (m *Machine) Mounted(device uint64, spawn func(func())) { m.device, m.spawn = device, spawn }

func (m *Machine) Protection() string { return m.protection }

func (m *Machine) StopOrphans(ctx context.Context, l Lockspace, found func([]string)) error {
	return guard.StopOrphans(ctx, m.runDir, l.key(), 0, guard.Stop{Log: l.Log, Found: found})
}

func (m *Machine) CheckScope(l Lockspace, scope string) error {
	if scope == "" || guard.Scope(m.runDir, l.key()) != scope {
		return ErrOtherScope
	}
	return nil
}

// key names the lockspace among all that are mounted on this machine.
func (l Lockspace) key() string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(l.UUID+l.Name))) }
