package direct

import (
	"testing"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

const threeDisks = " -r ls:r:@a:0:@b:0:@c:0"

func TestOnlyAWholeSetIsAcquiredOrReleased(t *testing.T) {
	s := newSite(t, "init -n 8"+threeDisks, "init -n 8 -r ls:r:@a:1M:@b:1M:@c:1M", "init -n 8 -r ls:r:@c:2M", "acquire -i 1 -g 1"+threeDisks)
	s.put("copy", string(read(t, s.path("a"))))
	for disks, cause := range map[string]string{
		"@a:0":              "one of the resource's 3 disks, and this host has 1",
		"@a:0:@b:0":         "one of the resource's 3 disks, and this host has 2",
		"@a:0:@b:1M:@c:1M":  "another set",
		"@a:0:@b:0:@c:2M":   "not formatted with",
		"@a:0:@copy:0:@b:0": "the same disk",
	} {
		s.refuses("acquire -i 2 -g 1 -r ls:r:"+disks, -222, cause)
		s.refuses("release --force -r ls:r:"+disks, -222, cause)
	}
	s.do("init -r ls:r:@a:0", "acquire -i 2 -g 1 -r ls:r:@a:0")
}

func TestAcquireMarksDisksThatCanBeOneSet(t *testing.T) {
	s := newSite(t, "init -r ls:r:@a:0", "init -r ls:r:@b:0", "init -r ls:r:@c:0", "acquire -i 1 -g 1 -r ls:r:@a:0", "release --force -r ls:r:@a:0")
	s.refuses("acquire -i 2 -g 1"+threeDisks, -222, "have not been one set")
	s.refuses("acquire -i 2 -g 1 -r ls:r:@a:0:@b:0:@gone:0", -222, "only the remaining disk")
	s.do("init -r ls:r:@a:0", "acquire -i 2 -g 1"+threeDisks)
	s.refuses("acquire -i 3 -g 1 -r ls:r:@a:0", -222, "3 disks")
}

func TestClearingLeavesNoMark(t *testing.T) {
	s := newSite(t, "init"+threeDisks, "init -z 1"+threeDisks)
	if !ondisk.Blank(read(t, s.path("a"))[2*ondisk.MinSector:]) {
		t.Error("there is more than a leader and a request")
	}
}
