package lease

import (
	"fmt"
	"slices"
)

// What is counted, besides the scenarios and the faults.
const (
	veryLateWrite        = "a write later than 8T + W"
	restoredDisk         = "a restore"
	takeover             = "a grant after a holder's crash"
	seatGranted          = "a seat"
	pinned               = "a pin"
	ranOnce              = "a run once per period"
	clonesJoined         = "clones joined at once"
	finishedForget       = "a forget"
	finishedReplacement  = "a replacement"
	repeatedReplacement  = "a replacement begun again"
	lossAfterReplacement = "another disk lost after a replacement"
)

// enoughSeeds is how many storms must have had everything happen.
const enoughSeeds = 2000

func onDisks(n int) string { return fmt.Sprint("disks: ", n) }

func (t *totals) count(what string) { t.happened[what] = 1 }

// dueIn returns what a format's storms must come to. In sanlock's only a resource has several
// disks, and none is wiped: that keeps hosts from joining until all are formatted again.
func dueIn(format string) []string {
	if format == Native {
		return slices.Concat([]string{onDisks(1), onDisks(3), onDisks(5)}, scenarioNames[:], nativeFaultNames[:], []string{
			veryLateWrite, restoredDisk, takeover, seatGranted, pinned, ranOnce, clonesJoined, finishedForget, finishedReplacement, repeatedReplacement, lossAfterReplacement,
		})
	}
	due := []string{onDisks(1), onDisks(2), onDisks(3), onDisks(MaxDisks), nativeFaultNames[tornWrite]}
	for kind := jitter + 1; kind < faultKinds; kind++ {
		due = append(due, kind.String())
	}
	return due
}

// reportCounts says in how many storms each thing happened, and returns those that never did.
func reportCounts(format string, happened map[string]int) (never []string) {
	for _, what := range dueIn(format) {
		if fmt.Printf("%9d %s\n", happened[what], what); happened[what] == 0 {
			never = append(never, what)
		}
	}
	return never
}
