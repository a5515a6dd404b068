package storage

import (
	"fmt"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/fs"
)

// latePath is how long the other paths are waited for, once most have answered.
const latePath = time.Second

// Location is what [fs.Locate] says of a path.
type Location struct {
	Path, Mountpoint, Within string
	Err                      error
}

// Locate says nothing of a minority of the paths that hang, as a lockspace's disks may.
func Locate(paths []string) []Location {
	type answer struct {
		i int
		Location
	}
	found, answers := make([]Location, len(paths)), make(chan answer, len(paths))
	for i, path := range paths {
		found[i].Path = path
		go func() {
			mountpoint, within, err := fs.Locate(path)
			answers <- answer{i, Location{path, mountpoint, within, err}}
		}()
	}
	var late <-chan time.Time
	for answered := range paths {
		if answered == len(paths)/2+1 {
			late = time.After(latePath)
		}
		select {
		case a := <-answers:
			found[a.i] = a.Location
		case <-late:
			return found
		}
	}
	return found
}

// CheckUnmounted refuses a path on a leasefs mount, where opening a file would take a lease.
func CheckUnmounted(paths []string) error {
	for _, l := range Locate(paths) {
		if l.Mountpoint != "" {
			return exit.Usage(fmt.Sprintf("%s is on a leasefs mount; give its storage, which leasefs status shows", l.Path))
		}
	}
	return nil
}
