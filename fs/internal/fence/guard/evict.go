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

// Evict stops the holders of hold i alone, and returns when its descriptor is
// closed and they have all exited. They get SIGTERM, and SIGKILL only once forced
// says so or the whole board's time is up. The hold must stay posted until then.
func (b *Board) Evict(i int, forced func() bool, log *slog.Logger) {
	t := b.newTracker(holders.Request, " on request", log)
	defer t.Close()

	killed := false
	for began, clearScans := shared.Now(), 0; ; {
		h, _ := b.holds[i].read()
		kill := !killed && (forced() || b.Stopping() && b.untilKill() <= 0)
		t.Resting = t.Resting && !kill
		scanBegan := shared.Now()
		if clearScans++; !t.Scan([]holders.Hold{h}) || !h.Closed {
			clearScans = 0
		}
		switch {
		case clearScans == holders.SureScans:
			return
		case clearScans > 0:
			continue
		case kill:
			t.Signal(unix.SIGKILL)
			killed, began = true, scanBegan
		case !killed && !t.Resting:
			// Only those found at first: what a SIGTERM handler starts is left to finish.
			t.Resting = t.Signal(unix.SIGTERM)
		}
		pause := max(scanPause, shared.Now()-scanBegan)
		if !b.Stopping() {
			pause = max(pause, min((shared.Now()-began)/8, evictPause))
		}
		time.Sleep(pause)
	}
}
