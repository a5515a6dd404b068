package flags

import (
	"cmp"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/lease"
)

// The most that any format allows. The engine knows the limits of each.
const (
	maxHosts     = 2000
	maxResources = 1_000_000
)

// NewLockspace reads the flags that describe one. A command need not have them all.
func (v *Values) NewLockspace() lease.FormatOptions {
	o := lease.FormatOptions{
		Format: v.String("format"), Hosts: v.Number("hosts", 1, maxHosts), Resources: v.Number("resources", 1, maxResources),
		SectorSize: int(v.Size("sector-size", "512 or 4096")), Align: v.Size("align", "1M, 2M, 4M or 8M"),
	}
	if v.IsSet("format") && o.Format != lease.Native && o.Format != lease.Sanlock {
		v.Refuse("format", lease.Native+" or "+lease.Sanlock)
	}
	if o.Format == "" && v.IsSet("sanlock-watchdog-timeout") {
		o.Format = lease.Sanlock // sanlock's hosts can join no other
	}
	o.IOTimeout, o.FenceTimeout = v.timeouts()
	return o
}

func (v *Values) timeouts() (io, fence time.Duration) {
	if !v.IsSet("ttl") {
		return v.timeout("io-timeout", 100*time.Millisecond, 255*time.Second), v.timeout("fence-timeout", 500*time.Millisecond, time.Minute)
	}
	for _, part := range []string{"io-timeout", "fence-timeout"} {
		if v.IsSet(part) {
			v.Err = cmp.Or(v.Err, exit.Usage(fmt.Sprintf("--ttl sets both timeouts, and --%s one of them; choose one", part)))
		}
	}
	io, fence, err := lease.TimeoutsFor(v.timeout("ttl", 2*time.Second, 35*time.Minute))
	v.Err = cmp.Or(v.Err, err)
	return io, fence
}

func (v *Values) timeout(flag string, least, most time.Duration) time.Duration {
	d, err := parseTime(v.String(flag))
	if v.IsSet(flag) && (err != nil || d < least || d > most || d%time.Millisecond != 0) {
		v.Refuse(flag, fmt.Sprintf("a time from %g to %g seconds in whole milliseconds, written as 2.5, 2500ms or 1m", least.Seconds(), most.Seconds()))
	}
	return d
}
