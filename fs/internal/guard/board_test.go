package guard

import (
	"testing"
	"unsafe"

	"github.com/leasefs/leasefs/fs/internal/holders"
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

// A mount must find the holders that a crash of the release before it has left.
func TestLayoutIsThatOfTheSuffix(t *testing.T) {
	var l *layout
	got := [...]uintptr{unsafe.Offsetof(l.brand), unsafe.Offsetof(l.daemon), unsafe.Offsetof(l.killAt), unsafe.Offsetof(l.holds), unsafe.Sizeof(entry{})}
	if want := [...]uintptr{8, 16, 64, 80, 88}; got != want || boardSuffix != ".holds2" {
		t.Errorf("%s has the offsets %v, and .holds2 has %v", boardSuffix, got, want)
	}
}
