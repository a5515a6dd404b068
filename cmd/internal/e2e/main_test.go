// Package e2e tests the leasefs command as its users meet it.
package e2e

import (
	"bytes"
	"compress/gzip"
	"io"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/cmd/internal/rig"
)

const (
	mib = 1 << 20
	// firstResource is where storage with 1 MiB areas has its first resource.
	firstResource = 3 * mib
	// asNobody and asOther run the rest of a command line as two ordinary users.
	asNobody = "setpriv --reuid 65534 --regid 65534 --clear-groups "
	asOther  = "setpriv --reuid 65533 --regid 65533 --clear-groups "
)

func TestMain(m *testing.M) {
	if path := os.Getenv(hideVariable); path == "" {
		os.Exit(rig.Main(m))
	} else if err := holdHidden(path); err != nil {
		log.Fatal(err)
	}
}

// image unpacks one of the test images.
func image(t *testing.T, name string) string {
	packed, err := gzip.NewReader(bytes.NewReader([]byte(rig.Read("../../../lease/testdata/" + name + ".img.gz"))))
	rig.Must(t, err)
	content, err := io.ReadAll(packed)
	rig.Must(t, err)
	path := filepath.Join(rig.Dir(t), "leases.img")
	rig.Must(t, os.WriteFile(path, content, 0o644))
	return path
}

// readSector and writeSector go past the page cache, as the mounts do.
func readSector(t *testing.T, storage string, off int64) []byte {
	sector := make([]byte, 512)
	onStorage(t, storage, func(f *blockio.File) error { return f.Read(sector, off, rig.Patience) })
	return sector
}

func writeSector(t *testing.T, storage string, off int64, sector []byte) {
	onStorage(t, storage, func(f *blockio.File) error { return f.Write(sector, off, rig.Patience) })
}

func onStorage(t *testing.T, storage string, fn func(*blockio.File) error) {
	file, err := blockio.Open(storage, blockio.ReadWrite)
	rig.Must(t, err)
	defer file.Close()
	rig.Must(t, fn(file))
}

func lockspaceDirs(hosts []*rig.Host) []string {
	var dirs []string
	for _, h := range hosts {
		dirs = append(dirs, h.Path(""))
	}
	return dirs
}

func wantEqual[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
