package layout

import (
	"slices"
	"strings"
	"testing"
)

func TestTrimKnowsTheSizes(t *testing.T) {
	empty, one := len(encodeData(new(Block).fields)), len(encodeData((&Block{Past: make([]Past, 1)}).fields))
	if empty != blockSize || one-empty != pastSize || (checksumAt-headerSize-blockSize)/pastSize > maxPast {
		t.Errorf("a block has %d bytes, and a past hold %d", empty, one-empty)
	}
}

func TestAFullBlockMakesRoomForItsEdition(t *testing.T) {
	past := Past{Name: strings.Repeat("h", MaxShortName), Command: strings.Repeat("c", MaxCommand)}
	for remakes, fit := range []int{3, 2} {
		b := Block{Name: past.Name, Command: past.Command, Note: strings.Repeat("n", MaxNote), Past: slices.Repeat([]Past{past}, 4)}
		b.Remade = uint64(remakes)
		b.Trim()
		var read Block
		if err := Decode(&read, Address{}, Encode(&b, Address{}, MinSector)); err != nil || read.Record != b.Record || len(read.Past) != fit {
			t.Errorf("with %d: got %+v, %v", remakes, read, err)
		}
	}
}
