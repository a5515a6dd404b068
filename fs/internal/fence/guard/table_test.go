package guard

import (
	"testing"

	"github.com/leasefs/leasefs/fs/internal/fence/holders"
)

func TestFullTableRefusesAGrantAndStaysReadable(t *testing.T) {
	table, err := NewTable(Place{RunDir: t.TempDir(), Key: "key"})
	if err != nil {
		t.Fatal(err)
	}
	defer table.Close()
	for i := range maxEntries {
		if _, err := table.Add(holders.Grant{}); err != nil {
			t.Fatalf("hold %d: %v", i, err)
		}
	}
	if _, err := table.Add(holders.Grant{}); err == nil {
		t.Error("one hold too many was posted")
	}
	if got := len(table.grants()); got != maxEntries {
		t.Errorf("%d holds are posted, want %d", got, maxEntries)
	}
	table.Remove(7)
	if i, err := table.Add(holders.Grant{}); i != 7 || err != nil {
		t.Errorf("after a release: got %d, %v", i, err)
	}
}

func TestScopeEndsForOneLockspaceAlone(t *testing.T) {
	runDir := t.TempDir()
	table, err := NewTable(Place{RunDir: runDir, Key: "one"})
	if err != nil {
		t.Fatal(err)
	}
	defer table.Close()
	seen, other := map[string]bool{"": true}, ""
	for i := range 3 {
		scope := table.Scope()
		if seen[scope] || scope != Scope(runDir, "one") || i > 0 && Scope(runDir, "other") != other {
			t.Errorf("after %d ends the scope is %q, and the other's %q", i, scope, Scope(runDir, "other"))
		}
		seen[scope], other = true, Scope(runDir, "other")
		if err := table.endScope(); err != nil {
			t.Fatal(err)
		}
	}
}
