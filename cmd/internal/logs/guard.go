package logs

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/leasefs/leasefs/fs"
)

const settingFormat = "file=%q syslog=%t json=%t level=%d"

// ForGuards has the guards log where the daemon does.
func ForGuards(o Options) (g fs.GuardLog) {
	if o.File != "" {
		o.File, _ = filepath.Abs(o.File) // they run in the root
	} else if o.ToStderr() {
		g.Stderr = os.Stderr
	}
	g.Setting = fmt.Sprintf(settingFormat, o.File, o.Syslog, o.JSON, int(o.Level))
	return g
}

// OpenForGuard opens the log that ForGuards has described, or else syslog.
func OpenForGuard(setting string) (*slog.Logger, func()) {
	var o Options
	_, _ = fmt.Sscanf(setting, settingFormat, &o.File, &o.Syslog, &o.JSON, (*int)(&o.Level))
	log, err := Open(o)
	if err != nil {
		log, _ = Open(Options{Syslog: true, JSON: o.JSON, Level: o.Level}) // only a file can fail
	}
	return log.Logger, log.Close
}
