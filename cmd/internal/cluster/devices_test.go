package cluster

import (
	"strings"
	"testing"
)

const unsupported = 65

func TestSoftMountIsRefused(t *testing.T) {
	onEach(t, nfs, func(s *scene) {
		s.format()
		soft := s.name + "-soft"
		s.a.run(s.mountCommand(soft, "soft,nosharecache"))
		s.a.atEnd("umount /mnt/%s", soft)
		s.expect(s.a.startMount(strings.Replace(s.path, s.name, soft, 1)), unsupported, "a mount on a soft share")
	})
}

func TestBufferedLoopDevice(t *testing.T) {
	onEach(t, nfs, func(s *scene) {
		s.format()
		s.a.run("truncate -s 16M %s", s.path)
		for _, h := range []*host{s.a, s.b} {
			j := h.startMount(h.loopDevice(s.path))
			if s.await("the mount ends", j.ended); j.status == unsupported {
				s.Log("it is refused")
				return
			}
			s.expect(j, 0, h.name+"'s mount")
		}
		s.a.hold().handTo(s.b).handTo(s.a).release()
	})
}

func TestInitTakesThePhysicalSectorSize(t *testing.T) {
	onEach(t, iscsi512, func(s *scene) {
		s.path, s.area = "/dev/iscsi512-1", 8*mib
		if sizes := s.a.run("blockdev --getss --getpbsz %s", s.path); sizes != "512\n4096" {
			s.Fatalf("the LUN's sector sizes are %q", sizes)
		}
		s.begin()
		if slot := s.a.run("cat mnt/jobs/.hosts/1"); !strings.Contains(slot, "\nsector_size 4096\n") {
			s.Errorf("the sectors are not the physical ones:\n%s", slot)
		}
		s.a.hold().handTo(s.b).release()
	})
}

func TestDMCacheIsRefused(t *testing.T) {
	expectRefused(t, func(h *host, lun string) string {
		h.run("modprobe -a dm-cache dm-cache-smq")
		return h.mapped(lun, fill("cache %s %s %s 512 1 writethrough smq 0", []string{h.localDisk("metadata"), h.localDisk("cache"), lun}))
	})
}

func TestDMWritecacheIsRefused(t *testing.T) {
	expectRefused(t, func(h *host, lun string) string {
		h.run("modprobe dm-writecache")
		return h.mapped(lun, "writecache s "+lun+" "+h.localDisk("cache")+" 512 0")
	})
}

func TestBcacheIsRefused(t *testing.T) {
	expectRefused(t, func(h *host, lun string) string {
		h.run("modprobe bcache; make-bcache -B %s; echo %s >/sys/fs/bcache/register", lun, lun)
		sysfs := h.run("echo /sys/block/$(readlink %s)/bcache", lun)
		h.atEnd("echo 1 >%s/stop; while [[ -e %s ]]; do sleep 0.2; done", sysfs, sysfs)
		return h.run("echo /dev/$(basename $(readlink %s/dev))", sysfs)
	})
}

// expectRefused stacks a cache on a LUN, and tries both ways to a lockspace there.
func expectRefused(t *testing.T, stack func(h *host, lun string) (device string)) {
	onEach(t, iscsi512, func(s *scene) {
		s.format()
		s.a.run("dd if=%s of=formatted bs=1M count=3 iflag=direct", s.path)
		device := stack(s.a, s.path)
		s.expect(s.a.start("leasefs init --force %s %s jobs", s.formatOptions(), device), unsupported, "init")
		// As an earlier release, or a host without the cache, would have left it.
		s.a.run("dd if=formatted of=%s bs=1M oflag=direct; rm formatted", device)
		s.expect(s.a.startMount(device), unsupported, "mount")
	})
}

func (h *host) loopDevice(file string) string {
	device := h.run("modprobe loop; losetup --find --show %s", file)
	h.atEnd("losetup -d %s", device)
	return device
}

func (h *host) localDisk(name string) string {
	h.run("truncate -s 32M %s", name)
	h.atEnd("rm %s", name)
	return h.loopDevice(name)
}

// mapped makes a device-mapper device, of the LUN's size, from the rest of its table.
func (h *host) mapped(lun, target string) string {
	h.run(`dmsetup create cached --noudevsync --table "0 $(blockdev --getsz %s) %s"; dmsetup mknodes`, lun, target)
	h.atEnd("dmsetup remove --noudevsync --retry cached")
	return "/dev/mapper/cached"
}
