package blockio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// privateTargets keep data, or the map of where it is, on the host that runs them.
var privateTargets = []string{"cache", "writecache", "clone", "ebs", "integrity", "raid4", "raid5", "raid6", "snapshot", "snapshot-merge", "thin", "thin-pool", "vdo", "zoned"}

// privateLayer matches the hidden volumes from which LVM builds those. It names
// a device VG-LV or VG-LV-LAYER, and doubles the hyphens within each part.
var privateLayer = regexp.MustCompile(`_(corig|wcorig|cdata|cvol|imeta|tdata|vdata)$|^([^-]|--)+-([^-]|--)+-cow$`)

// vetMapped judges a device-mapper device, but not those beneath it.
func (m machine) vetMapped(d disk) error {
	name := d.attribute("dm/name")
	targets, err := m.targets(d.number())
	if err != nil {
		return vetMappedByName(d, err)
	}
	for _, target := range targets {
		if slices.Contains(privateTargets, target) {
			return refusal(fmt.Sprintf("%s is a dm-%s device, which keeps state that other hosts do not see", name, target), beneathCure)
		}
	}
	return nil
}

// vetMappedByName is for those who may not read the table. A cache joins two
// devices, and of the makers of such tables only LVM and multipath are known.
func vetMappedByName(d disk, cause error) error {
	name, uuid := d.attribute("dm/name"), d.attribute("dm/uuid")
	lvm := strings.HasPrefix(uuid, "LVM-")
	switch {
	case lvm && privateLayer.MatchString(name):
		return refusal(name+" is part of a cached, thin or other volume that keeps state which other hosts do not see", beneathCure)
	case !lvm && !strings.HasPrefix(uuid, "mpath-") && len(d.parts()) > 1:
		return refusal(fmt.Sprintf("%s may be a cache, and its table cannot be read (%v)", name, cause), "run leasefs as root, with /dev/mapper/control")
	}
	return nil
}

// mapperTargets returns the types of the targets in a device's table, or for RAID the level.
func mapperTargets(device uint64) ([]string, error) {
	control, err := unix.Open("/dev/mapper/control", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(control)
	for size := 16 << 10; size <= 64<<20; size *= 4 {
		buf := aligned(size)
		header := (*unix.DmIoctl)(unsafe.Pointer(&buf[0]))
		// Without the flag, asking makes some targets write their metadata.
		*header = unix.DmIoctl{Version: [3]uint32{unix.DM_VERSION_MAJOR}, Data_size: uint32(size), Data_start: unix.SizeofDmIoctl, Dev: device, Flags: unix.DM_NOFLUSH_FLAG}
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(control), unix.DM_TABLE_STATUS, uintptr(unsafe.Pointer(header))); errno != 0 {
			return nil, errno
		}
		if header.Flags&unix.DM_BUFFER_FULL_FLAG == 0 {
			return decodeTargets(buf[header.Data_start:], header.Target_count)
		}
	}
	return nil, errors.New("it is too long")
}

// decodeTargets reads the kernel's answer, where each Next counts from the first record.
func decodeTargets(records []byte, count uint32) (targets []string, err error) {
	var spec unix.DmTargetSpec
	for range count {
		record := records[min(int(spec.Next), len(records)):]
		size, err := binary.Decode(record, binary.NativeEndian, &spec)
		if err != nil {
			return nil, err
		}
		target := unix.ByteSliceToString(spec.Target_type[:])
		if target == "raid" { // its status begins with the level and layout, as in "raid5_ls 3"
			layout, _, _ := strings.Cut(unix.ByteSliceToString(record[size:]), " ")
			target, _, _ = strings.Cut(layout, "_")
		}
		targets = append(targets, target)
	}
	return targets, nil
}
