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
