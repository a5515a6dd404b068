package ondisk

import "testing"

func TestDamagedMemberMarkIsNotAbsent(t *testing.T) {
	sector, want := make([]byte, MinSector), Member{Set: [16]byte{1, 15: 2}, Disk: 1 << 63, Disks: 3, Complete: true}
	if got, err := DecodeMember(sector); got != (Member{}) || err != nil {
		t.Errorf("a blank sector gave %+v, %v", got, err)
	}
	want.Encode(sector)
	if got, err := DecodeMember(sector); got != want || err != nil || string(sector[256:260]) != "LFSM" {
		t.Errorf("got %+v, %v", got, err)
	}
	for at := 260; at < MinSector; at++ {
		sector[at] ^= 1
		if _, err := DecodeMember(sector); err == nil {
			t.Errorf("a flipped bit in byte %d went unseen", at)
		}
		sector[at] ^= 1
	}
}
