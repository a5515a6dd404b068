package storage

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/moby/sys/mountinfo"
)

// needsNewFile reports whether the storage is missing and may be made. A share
// that is missing must never turn into a private lockspace, where every host
// would win every lock.
func needsNewFile(path string) (bool, error) {
	if path == "" {
		return false, exit.Usage("the storage's path is empty")
	}
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	refuse := func(reason string) (bool, error) {
		return false, exit.Usage(fmt.Sprintf("%s does not exist, and is not made because %s", path, reason))
	}
	if target, err := os.Readlink(path); err == nil {
		return refuse(fmt.Sprintf("it is a link to %s; is the storage attached?", target))
	}
	dir, err := realParent(path)
	if err != nil {
		return refuse(fmt.Sprintf("there is no directory %s; is the share mounted?", filepath.Dir(path)))
	}
	if within(dir, "/dev") {
		return refuse("it is under /dev; is the device attached?")
	}
	share, err := unmountedShare(dir)
	if share != "" {
		return refuse(fmt.Sprintf("fstab lists %s, which is not mounted; mount it first", share))
	}
	return err == nil, err
}

// unmountedShare returns an fstab mountpoint above dir that has nothing mounted.
func unmountedShare(dir string) (string, error) {
	fstab, err := os.ReadFile(cmp.Or(os.Getenv("LIBMOUNT_FSTAB"), "/etc/fstab"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", err
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(fstab)) {
		fields := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' || r == '\n' })
		if len(fields) < 2 || fields[0][0] == '#' || fields[1][0] != '/' {
			continue
		}
		point := filepath.Clean(unescape.Replace(fields[1]))
		// A mounted share may be hung, so only the table is asked about it.
		if mounted, err := isMountpoint(point); err != nil || mounted {
			continue
		}
		if point, err = realPath(point); err == nil && within(dir, point) {
			if mounted, err := isMountpoint(point); !mounted {
				return point, err
			}
		}
	}
	return "", nil
}

func isMountpoint(path string) (bool, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
	return len(mounts) > 0, err
}
