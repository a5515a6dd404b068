package fuseconn

import (
	"fmt"
	"os"
	"strings"
)

// CheckNoTimeout returns an error if a new connection would be aborted by a
// request that waits for long. The kernel reads its settings once, at the mount. A
// server can ask for another limit, of up to 18 hours, but not for none.
func CheckNoTimeout() error {
	for _, name := range []string{"default_request_timeout", "max_request_timeout"} {
		text, err := os.ReadFile("/proc/sys/fs/fuse/" + name) // older kernels have neither
		if seconds := strings.TrimSpace(string(text)); err == nil && seconds != "0" {
			return fmt.Errorf("fs.fuse.%s is %s, so one long wait for a lease would make the kernel abort the mount, and end all its holders; "+
				`run "sysctl fs.fuse.%[1]s=0", which need last only until the mount is made`, name, seconds)
		}
	}
	return nil
}
