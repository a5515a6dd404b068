package guard

import (
	"testing"

	"github.com/leasefs/leasefs/fs/internal/fence/holders"
)

func TestFullBoardRefusesAHoldAndStaysReadable(t *testing.T) {
	b, err := NewBoard(Place{RunDir: t.TempDir(), Key: "key"})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	for i := range maxHolds {
		if _, err := b.Post(holders.Hold{}); err != nil {
			t.Fatalf("hold %d: %v", i, err)
		}
	}
	if _, err := b.Post(holders.Hold{}); err == nil {
		t.Error("one hold too many was posted")
	}
	if got := len(b.posted()); got != maxHolds {
		t.Errorf("%d holds are posted, want %d", got, maxHolds)
	}
	b.Remove(7)
	if i, err := b.Post(holders.Hold{}); i != 7 || err != nil {
		t.Errorf("after a release: got %d, %v", i, err)
	}
}
