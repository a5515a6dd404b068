package layout

import "testing"

func TestTrimKnowsTheSizes(t *testing.T) {
	empty, one := len(encodeData(new(Block).fields)), len(encodeData((&Block{Past: make([]Past, 1)}).fields))
	if empty != blockSize || one-empty != pastSize || (checksumAt-headerSize-blockSize)/pastSize > maxPast {
		t.Errorf("a block has %d bytes, and a past hold %d", empty, one-empty)
	}
}
