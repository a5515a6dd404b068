package cluster

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// These set n to the requests that the host has sent.
const (
	countRPCs = `local line ours=; n=0
		while read -r line; do
			[[ $line != device* ]] || { ours=; [[ $line != *" mounted on /mnt/$storage "* ]] || ours=1; }
			[[ ! $ours || ! $line =~ ^[A-Z_]+:\ ([0-9]+) ]] || n=$((n + BASH_REMATCH[1]))
		done </proc/self/mountstats`
	countCommands = `local f; read -ra f <"/sys/dev/block/$(stat -Lc %Hr:%Lr "/dev/$storage-0")/stat"; n=$((f[0] + f[4]))`
)

// operation is a step of a round, and the most requests that the native format may send for it.
type operation struct {
	name, script string
	nfs, iscsi   int
}

var operations = []operation{
	{"lock", "flock 9", 6, 5},
	{"unlock", "flock -u 9", 1, 2},
	{"read", "read -r </proc/self/fd/9", 5, 3},
	{"look-up", "test ! -e new$i", 4, 2},
	// These are long enough to meet a renewal and a check of the file in every round.
	{"create", "touch new$i", 35 + 7, 32 + 3},
	{"delete", "rm new$i", 33 + 7, 30 + 3},
}

// Renewals only ever add to a count, so it takes the least of several rounds.
func TestRoundTrips(t *testing.T) {
	const rounds = 7
	oneByOne(t, func(s *scene) {
		s.format()
		s.mount(s.path, s.a)
		count := countCommands
		if nfs(s.storage) {
			count = countRPCs
		}
		script := "set -e; storage=%s; count() { " + count + "; }; cd mnt/jobs; touch x; exec 9<x\n"
		script += fmt.Sprintf("for ((i = 0; i < %d; i++)); do\n", rounds)
		for _, op := range operations {
			script += "count; before=$n; " + op.script + "; count; echo $((n - before))\n"
		}
		counts := strings.Fields(s.a.run(script+"done", s.name))
		for i, op := range operations {
			least, limit := 1<<30, op.iscsi
			for round := range rounds {
				n, err := strconv.Atoi(counts[round*len(operations)+i])
				rig.Must(s, err)
				least = min(least, n)
			}
			if nfs(s.storage) {
				limit = op.nfs
			}
			if s.Logf("%s: %d", op.name, least); least == 0 || isNative() && least > limit {
				s.Errorf("%s took %d requests; want 1 to %d", op.name, least, limit)
			}
		}
	})
}
