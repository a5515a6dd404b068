package blockio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// remote is on a file system that only the mount table can name.
const remote = "/proc/version"

// fakeMachine has remote on a mount of that type and options, and a sysfs with
// the lines PATH=CONTENT and PATH>DEVICE. The device "top" is 200:0.
func fakeMachine(t *testing.T, mount, sysfs string) machine {
	var st unix.Stat_t
	must(t, unix.Stat(remote, &st))
	m := machine{sys: t.TempDir(), dev: t.TempDir()}
	m.mounts = func(filter mountinfo.FilterFunc) ([]*mountinfo.Info, error) {
		kind, options, _ := strings.Cut(mount, " ")
		table := fmt.Sprintf("69 1 0:999999 / /other rw - nfs s:/b rw,soft\n70 1 0:%d / /share rw - %s s:/a %s\n", unix.Minor(uint64(st.Dev)), kind, options)
		return mountinfo.GetMountsFromReader(strings.NewReader(table), filter)
	}
	m.targets = func(uint64) ([]string, error) { return nil, unix.EACCES }
	for line := range strings.FieldsSeq(sysfs) {
		name, content, isFile := strings.Cut(line, "=")
		name, target, _ := strings.Cut(name, ">")
		path := m.sys + "/block/" + name
		if name == "top" {
			path = m.sys + "/dev/block/200:0"
		}
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if isFile {
			must(t, os.WriteFile(path, []byte(content+"\n"), 0o644))
		} else {
			must(t, errors.Join(os.MkdirAll(m.sys+"/block/"+target, 0o755), os.Symlink(m.sys+"/block/"+target, path)))
		}
	}
	return m
}

// wantRefusal wants success if there are no words.
func wantRefusal(t *testing.T, what string, err error, words string) {
	t.Helper()
	if words == "" && err != nil || words != "" && (!errors.Is(err, ErrUnsafe) || !strings.Contains(err.Error(), words)) {
		t.Errorf("%s: got %v, want %q", what, err, words)
	}
}

func TestMountsThatGiveUpOrCopyAreRefused(t *testing.T) {
	file, err := os.Open(remote)
	must(t, err)
	defer file.Close()
	for mount, want := range map[string]string{
		"nfs4 rw,vers=4.2,hard,softreval": "",
		"nfs rw,vers=3,soft,timeo=100":    "/share is a soft nfs mount",
		"nfs4 rw,softerr":                 "-o hard",
		"cifs rw,vers=3.1.1,hard":         "",
		"cifs rw,vers=3.1.1,soft":         "soft cifs",
		"smb3 rw,soft":                    "soft smb3",
		"fuse.glusterfs rw":               "",
		"fuse.rclone rw":                  "its own copy",
		"fuse.fuse-overlayfs rw":          "overlay",
	} {
		m := fakeMachine(t, mount, "top>loop0 loop0/loop/dio=1 loop0/loop/backing_file="+remote)
		_, err := m.vetFile(remote)
		wantRefusal(t, "a file on "+mount, err, want)
		_, err = m.vetNewFile(int(file.Fd()))
		wantRefusal(t, "a new file on "+mount, err, want)
		wantRefusal(t, "a loop device on "+mount, m.vetDevice(unix.Mkdev(200, 0), noFD), want)
	}
	wantRefusal(t, "a mount out of sight", thisMachine.vetFileSystem(fileSystem{kind: "nfs"}), "may be a soft one")
}

func TestCachesAreFoundAtAnyDepth(t *testing.T) {
	const (
		cached  = " loop0/loop/dio=0 loop0/loop/backing_file=" + remote
		mapped  = "top>dm-0 dm-0/dm/name=vg-lv dm-0/dev=253:0 "
		twoLegs = " dm-0/slaves/sda>sda dm-0/slaves/sdb>sdb"
		lvm     = mapped + "dm-0/dm/uuid=LVM-a "
	)
	for _, tc := range []struct{ name, sysfs, targets, want string }{
		{"a disk", "top>sda", "", ""},
		{"no sysfs", "", "", "mount sysfs"},
		{"a cached loop", "top>loop0" + cached, "", "page cache"},
		{"its partition", "top>loop0/loop0p1 loop0/loop0p1/partition=1" + cached, "", "page cache"},
		{"a map on an array on it", mapped + "dm-0/slaves/md0>md0 md0/slaves/a>sda md0/slaves/loop0>loop0" + cached, "linear", "page cache"},
		{"a loop on a file out of sight", "top>loop0 loop0/loop/dio=1 loop0/loop/backing_file=/no/such/file", "", "cannot be examined"},
		{"bcache", mapped + "dm-0/slaves/p>bcache0/bcache0p1 bcache0/bcache0p1/partition=1", "linear", "bcache0 is a bcache"},
		{"a mirror", "top>md0 md0/md/level=raid1", "", ""},
		{"parity", "top>md0 md0/md/stripe_cache_size=256", "", "stripe cache"},
		{"multipath", mapped + twoLegs, "multipath", ""},
		{"dm-cache", mapped + twoLegs, "linear cache", "vg-lv is a dm-cache"},
		{"LVM's mirror", mapped + twoLegs, "raid1 raid10", ""},
		{"LVM's parity", mapped + twoLegs, "raid5", "dm-raid5"},
		{"dm-writecache", mapped + twoLegs, "writecache", "dm-writecache"},
		{"no table: multipath", mapped + "dm-0/dm/uuid=mpath-36" + twoLegs, "", ""},
		{"no table: LVM", lvm + twoLegs, "", ""},
		{"no table: LVM's cache", lvm + "dm-0/slaves/dm-1>dm-1 dm-1/dm/uuid=LVM-b dm-1/dm/name=vg-lv_corig", "", "vg-lv_corig"},
		{"no table: LVM's snapshot", lvm + "dm-0/slaves/dm-1>dm-1 dm-1/dm/uuid=LVM-b-cow dm-1/dm/name=vg-lv-cow", "", "vg-lv-cow"},
		{"no table: a volume called cow", lvm + "dm-0/dm/name=vg-cow", "", ""},
		{"no table: one called cash-cow", lvm + "dm-0/dm/name=my--vg-cash--cow", "", ""},
		{"no table: one leg", mapped + "dm-0/slaves/sda>sda", "", ""},
		{"no table: two legs", mapped + twoLegs, "", "as root"},
	} {
		m := fakeMachine(t, "nfs4 rw,hard", tc.sysfs)
		if tc.targets != "" {
			m.targets = func(device uint64) ([]string, error) {
				if device != unix.Mkdev(253, 0) {
					t.Errorf("%s: asked about device %#x", tc.name, device)
				}
				return strings.Fields(tc.targets), nil
			}
		}
		wantRefusal(t, tc.name, m.vetDevice(unix.Mkdev(200, 0), noFD), tc.want)
		wantRefusal(t, "a cluster file system on "+tc.name, m.vetFileSystem(fileSystem{kind: "gfs2", device: unix.Mkdev(200, 0)}), tc.want)
		wantRefusal(t, "a local one on "+tc.name, m.vetFileSystem(fileSystem{kind: "ext4", device: unix.Mkdev(200, 0)}), "")
	}
}

func TestTargetsCountFromTheFirstRecord(t *testing.T) {
	want, records := []string{"linear", "striped", "cache"}, make([]byte, 3*64)
	for i, name := range want {
		spec := unix.DmTargetSpec{Next: uint32(i+1) * 64}
		copy(spec.Target_type[:], name)
		_, err := binary.Encode(records[i*64:], binary.NativeEndian, spec)
		must(t, err)
	}
	if got, err := decodeTargets(records, 3); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := decodeTargets(records, 4); err == nil {
		t.Error("read past the end")
	}
}

func TestNFSHasSmallSectorsWhateverItReports(t *testing.T) {
	for kind, want := range map[string]uint32{"nfs": 512, "nfs4": 512, "xfs": 4096} {
		if got, told := (fileSystem{kind: kind}).alignment(unix.Statx_t{Mask: unix.STATX_DIOALIGN, Dio_offset_align: 4096}); got != want || !told {
			t.Errorf("%s: got %d, %v", kind, got, told)
		}
	}
}

func TestRAIDTargetsGoByTheirLevel(t *testing.T) {
	for status, want := range map[string]string{"raid6_zr 5 AAAAA": "raid6", "raid4 3 AAA": "raid4", "raid10 4 AAAA": "raid10"} {
		var spec unix.DmTargetSpec
		copy(spec.Target_type[:], "raid")
		record, err := binary.Append(nil, binary.NativeEndian, spec)
		must(t, err)
		if got, err := decodeTargets(append(record, status+"\x00"...), 1); err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("%s: got %q, %v", status, got, err)
		}
	}
}
