package tree

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/leasefs/leasefs/lease"
)

// Naming is how one lockspace's names are shown. With directories they are paths, which
// need no escaping. Without, no file name has a slash, so each is a path of one part.
type Naming struct {
	Directories bool
	MaxName     int
}

// NamingOf goes by what the lockspace can do.
func NamingOf(info lease.Info) Naming {
	return Naming{info.Directories, cmp.Or(info.MaxName, lease.MaxResourceName)}
}

// Path returns where a name from the disk is shown.
func (n Naming) Path(name string) string {
	if n.Directories {
		return name
	}
	return FileName(name)
}

// DiskName is the reverse, for a path that passes Check.
func (n Naming) DiskName(path string) string {
	if n.Directories {
		return path
	}
	return DiskName(path)
}

// Check refuses a path that spells no name. The engine may refuse others.
func (n Naming) Check(path string) error {
	if _, base := Split(path); len(n.DiskName(base)) > n.MaxName {
		return fmt.Errorf("%w: name %q; the limit is %d bytes", lease.ErrTooLong, base, n.MaxName)
	} else if !n.Directories {
		return CheckLegal(path)
	}
	return nil
}

// Split returns a path's directory, which at the top is "", and its last part.
func Split(path string) (dir, base string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}
