package cluster

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

const mib = 1 << 20

// storage has a server address to itself, so that its links are cut apart from the others'.
type storage struct {
	name       string
	address    byte // the last byte of it
	nfsVersion int  // 0 for iSCSI
	luns       []lun
	sector     int64 // with area, the geometry that init picks
	area       int64
}

// lun is a disk of the server.
type lun struct {
	disk              string
	logical, physical int
}

// allStorages has its disks in the order of their names. vda holds the share.
func allStorages() []storage {
	return []storage{
		{name: "nfs4", address: 1, nfsVersion: 4, sector: 512, area: mib},
		{name: "nfs3", address: 2, nfsVersion: 3, sector: 512, area: mib},
		{name: "iscsi512", address: 3, luns: []lun{{"vdb", 512, 512}, {"vdc", 512, 4096}}, sector: 512, area: mib},
		{name: "iscsi4096", address: 4, luns: []lun{{"vdd", 4096, 4096}}, sector: 4096, area: 8 * mib},
	}
}

func chooseStorages(names []string) ([]storage, error) {
	all := allStorages()
	for _, name := range names {
		if !slices.ContainsFunc(all, func(s storage) bool { return s.name == name }) {
			return nil, fmt.Errorf("there is no storage %q", name)
		}
	}
	return slices.DeleteFunc(all, func(s storage) bool { return !slices.Contains(names, s.name) }), nil
}

func anyStorage(storage) bool { return true }
func nfs(s storage) bool      { return s.nfsVersion != 0 }
func iscsi512(s storage) bool { return s.name == "iscsi512" }

func ip(last byte) string { return fmt.Sprintf("10.0.0.%d", last) }

func (s storage) serveCommand() string {
	if nfs(s) {
		return "cluster-server nfs"
	}
	words := []string{"cluster-server iscsi", s.name, ip(s.address)}
	for _, l := range s.luns {
		words = append(words, "/dev/"+l.disk)
	}
	return strings.Join(words, " ")
}

func (s storage) attachCommand() string {
	if nfs(s) {
		return s.mountCommand(s.name, "hard")
	}
	return fmt.Sprintf("cluster-attach iscsi %s %s %d", s.name, ip(s.address), len(s.luns))
}

// mountCommand mounts the share on /mnt/NAME.
func (s storage) mountCommand(name, options string) string {
	if s.nfsVersion == 3 {
		return fmt.Sprintf("cluster-attach nfs %s %s:/srv/share vers=3,proto=tcp,nolock,%s", name, ip(s.address), options)
	}
	return fmt.Sprintf("cluster-attach nfs %s %s:/ vers=4.2,%s", name, ip(s.address), options)
}

// writeHeaders returns the ways in which a request to write the sector at
// offset can look on the wire. Its data comes later.
func (s storage) writeHeaders(offset int64) (headers [][]byte) {
	be32 := func(n int64) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }
	at, size := binary.BigEndian.AppendUint64(nil, uint64(offset)), be32(s.sector)
	switch s.nfsVersion {
	case 3: // WRITE3args of RFC 1813
		for stable := range int64(3) {
			headers = append(headers, slices.Concat(at, size, be32(stable), size))
		}
	case 4: // WRITE4args of RFC 8881
		for stable := range int64(3) {
			headers = append(headers, slices.Concat(at, be32(stable), size))
		}
	default: // SCSI's WRITE (10), with and without FUA
		for _, flags := range []byte{0, 8} {
			headers = append(headers, slices.Concat([]byte{0x2a, flags}, be32(offset/s.sector), []byte{0, 0, 1}))
		}
	}
	return headers
}
