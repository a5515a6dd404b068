package guard

import (
	"log/slog"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/holders"
	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"golang.org/x/sys/unix"
)

// evictPause is the longest rest between scans for a job that outlasts SIGTERM.
const evictPause = 500 * time.Millisecond

// Evict stops the holders of entry i alone, and returns when its descriptor is
// closed and they have all exited. They get SIGTERM, and SIGKILL only once forced
// says so or the whole table's time is up. The entry must stay until then.
func (t *Table) Evict(i int, forced func() bool, log *slog.Logger) {
	tracker := t.newTracker(holders.Request, " on request", log)
	defer tracker.Close()

	killed := false
	for began, clearScans := shared.Now(), 0; ; {
		g, _ := t.entries[i].read()
		kill := !killed && (forced() || t.Stopping() && t.untilKill() <= 0)
		tracker.Resting = tracker.Resting && !kill
		scanBegan := shared.Now()
		if clearScans++; !tracker.Scan([]holders.Grant{g}) || !g.Closed {
			clearScans = 0
		}
		switch {
		case clearScans == holders.SureScans:
			return
		case clearScans > 0:
			continue
		case kill:
			tracker.Signal(unix.SIGKILL)
			killed, began = true, scanBegan
		case !killed && !tracker.Resting:
			tracker.Resting = tracker.Signal(unix.SIGTERM)
		}
		pause := max(scanPause, shared.Now()-scanBegan)
		if !t.Stopping() {
			pause = max(pause, min((shared.Now()-began)/8, evictPause))
		}
		time.Sleep(pause)
	}
}
