package session

import (
	"errors"
	"testing"

	"github.com/leasefs/leasefs/fs/internal/proc"
)

func TestWaitersAreLimitedForEachResource(t *testing.T) {
	var table waiterTable
	waiters := make([]proc.Process, maxWaiters+1)
	for i := range maxWaiters {
		if err := table.add("db", &waiters[i]); err != nil {
			t.Fatal(err)
		}
	}
	last := &waiters[maxWaiters]
	if err := table.add("db", last); !errors.Is(err, errTooManyWaiters) {
		t.Errorf("one more gave %v", err)
	}
	table.remove("db", &waiters[0])
	if err := errors.Join(table.add("other", last), table.add("db", last)); err != nil || table.count() != maxWaiters+1 {
		t.Errorf("with room: %v, and %d waiters", err, table.count())
	}
}
