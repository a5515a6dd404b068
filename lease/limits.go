package lease

import (
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Limits, in bytes.
const (
	MaxLockspaceName = sanlock.MaxShortName
	MaxHostName      = sanlock.MaxShortName
	MaxResourceName  = sanlock.MaxResourceName
	MaxNote          = sanlock.MaxNote
)

// DefaultHosts is the default of [FormatOptions].Hosts.
const DefaultHosts = sanlock.DefaultHosts

// Printable spells control characters and backslashes as \xNN. Names and notes
// come from other hosts, so pass them through it before showing them.
func Printable(s string) string { return ondisk.Printable(s) }
