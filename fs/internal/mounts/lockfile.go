package mounts

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// InMainTree turns a resolved path in some LOCKSPACE/.flock, or in a bind mount of that,
// into the path of the same resource beside .flock. It returns any other path as it is,
// and also one whose lockspace is not mounted in sight.
func InMainTree(path string) string {
	m, _ := Containing(path) // the caller's own look reports an error
	if m == nil || m.FSType != Type {
		return path
	}
	parts := strings.Split(filepath.Join(m.Root, strings.TrimPrefix(path, m.Mountpoint)), "/")
	if len(parts) < 3 || parts[2] != ".flock" {
		return path
	}
	wanted, lockspace := strings.Join(slices.Delete(parts, 2, 3), "/"), "/"+parts[1]
	same := func(o *mountinfo.Info) bool { return o != nil && o.Major == m.Major && o.Minor == m.Minor }
	all, _ := mountinfo.GetMounts(func(o *mountinfo.Info) (skip, stop bool) { return !same(o), false })
	for _, root := range []string{"/", lockspace} {
		for _, o := range all {
			there := filepath.Join(o.Mountpoint, strings.TrimPrefix(wanted, root))
			if top, _ := Containing(there); o.Root == root && top != nil && top.ID == o.ID {
				return there
			}
		}
	}
	return path
}
