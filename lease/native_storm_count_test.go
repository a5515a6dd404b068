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
	clonesJoined         = "clones joined at once"
	finishedForget       = "a forget"
	finishedReplacement  = "a replacement"
	repeatedReplacement  = "a replacement begun again"
	lossAfterReplacement = "another disk lost after a replacement"
)

// enoughSeeds is how many native storms must have had everything happen.
const enoughSeeds = 2000

func onDisks(n int) string { return fmt.Sprint("disks: ", n) }

func (s *nativeStorm) count(what string) { s.happened[what] = 1 }

// reportCounts says in how many native storms each thing happened, and returns those that never did.
func reportCounts(happened map[string]int) (never []string) {
	for _, what := range slices.Concat([]string{onDisks(1), onDisks(3), onDisks(5)}, scenarioNames[:], nativeFaultNames[:], []string{
		veryLateWrite, restoredDisk, takeover, clonesJoined, finishedForget, finishedReplacement, repeatedReplacement, lossAfterReplacement,
	}) {
		if fmt.Printf("%9d %s\n", happened[what], what); happened[what] == 0 {
			never = append(never, what)
		}
	}
	return never
}
