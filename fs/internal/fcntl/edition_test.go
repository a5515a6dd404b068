package fcntl

import (
	"testing"

	"github.com/leasefs/leasefs/lease"
)

func TestALookThatEndsLateUndoesNoLaterOne(t *testing.T) {
	old, remade := &lease.Edition{Life: 1, Remade: 9}, &lease.Edition{Life: 1, Remade: 3}
	var e Editions
	e.Look()(old)
	before, slow, slower := e.Now(), e.Look(), e.Look()

	e.Look()(remade)
	slow(&lease.Edition{Life: 1, Remade: 5}) // from between two removals
	if now := e.Now(); !now.Known || now.numbered == before.numbered || now.Edition != *remade {
		t.Errorf("after %v and a removal it has %v", before, now)
	}

	e.Look()(nil)
	if slower(remade); e.Now().Known {
		t.Error("a look from before one that failed passes for the latest")
	}
}

func TestDisksThatDisagreeMakeOneChange(t *testing.T) {
	var e Editions
	for i := range 2 * keptEditions {
		e.Look()(&lease.Edition{Life: 1, Remade: uint64(i % 2)})
	}
	if changes := e.Now().changes; changes != 1 {
		t.Errorf("it counts %d", changes)
	}
}
