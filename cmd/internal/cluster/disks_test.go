package cluster

import (
	"slices"
	"testing"
	"time"
)

func TestOneOfThreeTargetsCutOff(t *testing.T) {
	others := slices.DeleteFunc(slices.Clone(site.storages), func(s storage) bool { return s.name != "nfs4" && s.name != "iscsi4096" })
	if !isNative() || len(others) < 2 {
		t.Skip("it is for the native format, on nfs4 and both kinds of iSCSI")
	}
	share, lun := others[0], others[1]
	onEach(t, iscsi512, func(s *scene) {
		file, spare := "/mnt/nfs4/third.img", "/dev/iscsi512-1"
		cut := func(h *host, to storage, cut bool) { site.network.link(h.number, to.address).setCut(cut) }
		defer func() {
			for _, h := range s.hosts {
				cut(h, share, false)
				cut(h, lun, false)
			}
		}()
		s.a.run("leasefs init --force %s %s /dev/iscsi4096-0 %s jobs", s.formatOptions(), s.path, file)
		s.mount(file+" /dev/iscsi4096-0 "+s.path, s.a, s.b)
		old := s.a.hold()
		s.a.setValue("x", "before")

		// Each loses another, so that they have only one in common.
		cut(s.a, share, true)
		cut(s.b, lun, true)
		s.expect(s.a.watch(".status", `$page == *"disk failed `+file+`"*`), 0, "the wait for the share to show as failed")
		time.Sleep(time.Duration(8**ioTimeout+4) * time.Second)
		next := old.handTo(s.b)
		s.b.expectValue("x", "before")
		s.b.setValue("x", "during")

		cut(s.b, lun, false)
		cut(s.b, share, true)
		s.expect(s.b.watch(".status", `$page == *"disk ok /dev/iscsi4096-0"*`), 0, "the wait for the LUN to come back")
		s.a.run("leasefs replace mnt/jobs %s %s", file, spare)

		// With the LUN gone too, all depends on the new disk.
		cut(s.a, lun, true)
		cut(s.b, lun, true)
		old = next.handTo(s.a)
		s.a.expectValue("x", "during")

		s.a.cut()
		next = s.b.hold()
		old.expectKilled()
		s.a.reconnect()
		s.a.awaitRejoin()
		next.handTo(s.a).release()
	})
}
