package lease

import (
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Limits, in bytes.
const (
	MaxLockspaceName = format.MaxShortName
	MaxHostName      = format.MaxShortName
	MaxResourceName  = sanlock.MaxResourceName // in any format; see [Info].MaxName
	MaxNote          = sanlock.MaxNote
)

// DefaultHosts is the default of [FormatOptions].Hosts.
const DefaultHosts = format.DefaultHosts

// IsReserved reports whether a mount has the name for itself at the top of a lockspace.
func IsReserved(name string) bool { return native.IsReserved(name) }

// Printable spells control characters and backslashes as \xNN. Names and notes
// come from other hosts, so pass them through it before showing them.
func Printable(s string) string { return ondisk.Printable(s) }
