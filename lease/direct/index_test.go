package direct

import (
	"fmt"
	"os"
	"testing"

	"github.com/leasefs/leasefs/lease"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

func (s site) erase(offset int64) { s.write(offset, make([]byte, ondisk.MinSector)) }

func (s site) write(offset int64, content []byte) {
	file, err := os.OpenFile(s.path("a"), os.O_WRONLY|os.O_SYNC, 0)
	must(s.T, err)
	defer file.Close()
	_, err = file.WriteAt(content, offset)
	must(s.T, err)
}

func TestTokensRiseWhateverIsDoneToTheIndex(t *testing.T) {
	const x = " -x ls:@a:1M"
	for name, lose := range map[string]func(site){
		"update -z": func(s site) { s.do("update -z 1 -e :3M"+x, "init -r ls:other:@a:3M") },
		"renaming":  func(s site) { s.do("update -e other:3M"+x, "init -r ls:other:@a:3M") },
		"format":    func(s site) { s.do("format"+x, "init -r ls:other:@a:3M", "rebuild"+x) },
		"rebuild without its leader": func(s site) {
			s.erase(3 * ondisk.MiB)
			s.do("rebuild" + x)
		},
		"rebuild and format after a deletion": func(s site) {
			s.do("update -z 1 -e r:3M"+x, "init -r ls:other:@a:3M", "rebuild"+x, "format"+x, "rebuild"+x)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			host := s.join()
			s.token(host, "r")
			before := s.token(host, "r")
			s.token(host, "next")
			lose(s)
			if after := s.token(host, "r"); after <= before {
				t.Errorf("the token went from %d to %d", before, after)
			}
		})
	}
}

func TestALostIndexIsRebuiltWithItsSizeAndLedger(t *testing.T) {
	s := newSite(t)
	host := s.join()
	s.token(host, "deleted")
	before := s.token(host, "deleted")
	s.token(host, "kept")
	must(t, host.Delete(t.Context(), "deleted"))
	s.erase(ondisk.MiB)
	s.do("format -x ls:@a:1M", "rebuild -x ls:@a:1M", "init -r ls:other:@a:3M", "rebuild -x ls:@a:1M")
	s.want(0, "dump @a:1M -f 1", " 512 16000 1048576\n", "rentry kept 4194304\n")
	s.want(0, "read_leader -r ls:rindex_lease:@a:2M", "num_hosts 64\n")
	if after := s.token(host, "deleted"); after <= before {
		t.Errorf("the token went from %d to %d", before, after)
	}
}

// The area that had the highest token is in use again, so no cleared leader tells it.
func TestTokensRiseAfterDamageToTheLedger(t *testing.T) {
	for name, remove := range map[string]func(site, *lease.Host){
		"a host's deletion": func(s site, host *lease.Host) { must(s.T, host.Delete(s.Context(), "low")) },
		"update -z":         func(s site, _ *lease.Host) { s.do("update -z 1 -e low:4M -x ls:@a:1M") },
		"format after damage to the header too": func(s site, _ *lease.Host) {
			s.write(ondisk.MiB, []byte{0})
			s.do("format -x ls:@a:1M", "rebuild -x ls:@a:1M")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			ls, host := s.create()
			var before uint64
			for range 9 {
				before = s.token(host, "r")
			}
			s.token(host, "low")
			must(t, host.Delete(t.Context(), "r"))
			// As a creation would leave it once the storage is full.
			s.put("lver", fmt.Sprint("lver ", before+2))
			s.do("init -r ls:next:@a:3M", "write_leader -r ls:next:@a:3M -F @lver", "update -e next:3M -x ls:@a:1M")
			s.write(ondisk.MiB+264, []byte{0})
			_, err := ls.Resources()
			must(t, err)
			remove(s, host)
			if after := s.token(host, "r"); after <= before {
				t.Errorf("the token went from %d to %d", before, after)
			}
		})
	}
}

func TestOneNameHasOneArea(t *testing.T) {
	const x = " -x ls:@a:1M"
	s := newSite(t, "format"+x, "init -r ls:r:@a:3M", "init -r ls:r:@a:4M")
	s.refuses("rebuild"+x, -17, "3145728 and 4194304")
	s.do("update -e r:4M"+x, "update -e r:4M -z 0"+x)
	s.refuses("update -e r:3M"+x, -17, "at offset 4194304")
	s.want(0, "rebuild"+x, `left out "r" at offset 3145728`)
	s.want(0, "lookup -e r"+x, "name r offset 4194304\n")
}

func TestIndexRefusals(t *testing.T) {
	const x = " -x ls:@a:1M"
	s := newSite(t, "init -s ls:0:@a:0", "format"+x, "update -e r:3M"+x)
	for _, entry := range []string{"n:1M", "n:2M", "n:4099M", "n:1T"} {
		s.refuses("update -e "+entry+x, -277, "3145728 to 4297064448")
		s.refuses("lookup -e "+entry+x, -277, "3145728 to 4297064448")
	}
	s.do("update -e last:4098M" + x)
	s.want(0, "lookup -e last"+x, "offset 4297064448\n") // sanlock garbles it
	s.refuses("update -z 1 -e other:3M"+x, -278, `"r", not "other"`)
	s.refuses("format -x ls:@a:512", -22, "multiple of the align size")
	s.do("acquire_id -s ls:1:@a:0", "acquire -r ls:rindex_lease:@a:2M -i 1 -g 1")
	for _, command := range []string{"update -e n:4M", "rebuild", "format"} {
		s.refuses(command+x, -16, `"rindex_lease" is held`)
	}
	s.do("format --force" + x)
}

func TestNextFreeFindsTheGeometry(t *testing.T) {
	s := newSite(t, "init -s ls:0:@a:2M -Z 4096 -A 2M", "format -x ls:@a:4M -Z 4096 -A 2M")
	for target, want := range map[string]string{"@a": "0\n", "@b": "0\n", "@a:2M": "6291456\n", "@a:4M": "4194304\n"} {
		if got, _ := s.runIn(new(hasty), "next_free "+target); got != want {
			t.Errorf("%s: got %q, want %q", target, got, want)
		}
	}
}

func TestHoldersAreLookedForInTheLockspaceThatIsNamed(t *testing.T) {
	const x = " -x ls:@a:0"
	s := newSite(t, "init -s ls:0:@b:0", "format"+x, "init -r ls:r:@a:2M", "rebuild"+x, "acquire_id -s ls:1:@b:0", "acquire -r ls:r:@a:2M -i 1 -g 1")
	s.refuses("update -z 1 -e r:2M -s ls:0:@b:0"+x, -16, "held by host 1")
	s.do("release_id -s ls:1:@b:0", "update -z 1 -e r:2M -s ls:0:@b:0"+x)
}

func TestADeletionKeepsWhatUpdatePutInTheLedger(t *testing.T) {
	s := newSite(t)
	ls, host := s.create()
	var before uint64
	for range 9 {
		before = s.token(host, "r")
	}
	s.token(host, "next")
	_, err := ls.Resources()
	must(t, err)
	s.do("update -z 1 -e r:3M -x ls:@a:1M")
	must(t, host.Delete(t.Context(), "next"))
	if after := s.token(host, "r"); after <= before {
		t.Errorf("the token went from %d to %d", before, after)
	}
}
