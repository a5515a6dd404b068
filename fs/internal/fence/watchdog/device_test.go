package watchdog

import (
	"errors"
	"os"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

func TestNowayoutIsSeenBeforeTheDeviceIsOpened(t *testing.T) {
	t.Parallel()
	const ipmi, first = "module/ipmi_watchdog/parameters/nowayout", "class/watchdog/watchdog0/nowayout"
	for _, tc := range []struct {
		name  string
		files map[string]string
		want  error
	}{
		{"IPMI", map[string]string{ipmi: "N"}, nil},
		{"IPMI with nowayout", map[string]string{ipmi: "Y"}, ErrUnfit},
		{"another driver has the device", map[string]string{ipmi: "Y", first: "0"}, nil},
		{"another driver with nowayout", map[string]string{ipmi: "N", first: "1"}, ErrUnfit},
	} {
		dir, files := t.TempDir(), fstest.MapFS{}
		for path, text := range tc.files {
			files[path] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
		if err := os.CopyFS(dir, files); err != nil {
			t.Fatal(err)
		}
		if _, err := sysfs(dir).inspect(unix.Stat_t{Mode: unix.S_IFCHR, Rdev: unix.Mkdev(10, 130)}); !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, want %v", tc.name, err, tc.want)
		}
	}
}
