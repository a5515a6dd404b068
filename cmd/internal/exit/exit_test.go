package exit

import (
	"errors"
	"fmt"
	"testing"
)

func TestJoinedErrorsMakeOneLine(t *testing.T) {
	err := fmt.Errorf("disks: %w", errors.Join(errors.New("a\nb is gone"), errors.New("c is gone")))
	if got, want := OneLine(err), "disks: a\nb is gone; c is gone"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
