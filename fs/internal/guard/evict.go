package guard

import (
	"time"

	"github.com/leasefs/leasefs/fs/internal/holders"
	"github.com/leasefs/leasefs/fs/internal/shared"
)

// evictPause is the longest rest between scans for a job that outlasts SIGTERM.
const evictPause = 500 * time.Millisecond

// Evict stops the holders of hold i alone, and returns when its descriptor is
// closed and they have all exited. They get SIGTERM, and SIGKILL only once forced
// says so or the whole board's time is up. The hold must stay posted until then,
// unless the board is stopping.
func (b *Board) Evict(i int, forced func() bool, report func(step string, holders []string)) {
	brand := holders.NewRequestBrand()
	b.holds[i].brand.Store(brand) // so that the guard finds the orphans if we die
	t := b.newTracker(brand)
	defer t.Close()

	killed := false
	for began := shared.Now(); ; {
		var holds []holders.Hold
		h, posted := b.holds[i].read()
		if posted {
			holds = append(holds, h)
		}
		kill := !killed && (forced() || b.Stopping() && b.untilKill() <= 0)
		t.Resting = t.Resting && !kill
		scanBegan := shared.Now()
		result := t.Scan(holds, !b.Stopping() && scanBegan-began > holders.CloseLag)
		switch names := t.Describe(); {
		case kill:
			report("killing holders on request", names)
			t.Kill()
			killed, began = true, scanBegan
		case !killed && len(names) > 0 && (!t.Resting || result.NewHold):
			// Only those found at first: what a SIGTERM handler starts is left to finish.
			report("terminating holders on request", names)
			t.Terminate()
			t.Resting = true
		}
		// Twice, as with scans: a fork can be slow to show.
		if (!posted || h.Closed) && t.Gone() && t.Gone() {
			return
		}
		pause := max(scanPause, shared.Now()-scanBegan)
		if !b.Stopping() {
			pause = max(pause, min((shared.Now()-began)/8, evictPause))
		}
		time.Sleep(pause)
	}
}
