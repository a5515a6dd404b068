package cli

import (
	"cmp"
	"fmt"
	"math"
	"os/user"
	"strconv"
	"time"

	"github.com/leasefs/leasefs/lease/direct"
	"github.com/urfave/cli/v2"
)

// values reads flags and keeps the first error. A flag that was not given reads
// as zero, which the engine takes for its default, so a zero that was given
// must be refused here.
type values struct {
	*cli.Context
	err error
}

func (v *values) refuse(flag, want string) {
	v.err = cmp.Or(v.err, usage(fmt.Sprintf("--%s is %q; use %s", flag, v.String(flag), want)))
}

func (v *values) number(flag string, least, most int) int {
	n, err := strconv.Atoi(v.String(flag))
	if v.IsSet(flag) && (err != nil || n < least || n > most) {
		v.refuse(flag, fmt.Sprintf("a number from %d to %d", least, most))
	}
	return n
}

func parseTime(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	return time.ParseDuration(text)
}

func (v *values) duration(flag string) time.Duration {
	d, err := parseTime(v.String(flag))
	if v.IsSet(flag) && (err != nil || d < 0) {
		v.refuse(flag, "a time that is not negative, written as 0.5, 5, 5s, 2m or 1h")
	}
	return d
}

func (v *values) seconds(flag string, least, most int) time.Duration {
	d, err := parseTime(v.String(flag))
	if v.IsSet(flag) && (err != nil || d%time.Second != 0 || d.Seconds() < float64(least) || d.Seconds() > float64(most)) {
		v.refuse(flag, fmt.Sprintf("whole seconds from %d to %d, written as 5, 5s or 2m", least, most))
	}
	return d
}

func (v *values) size(flag, choices string) int64 {
	n, err := direct.ParseSize(v.String(flag))
	if v.IsSet(flag) && (err != nil || n == 0 || n > math.MaxInt32) {
		v.refuse(flag, choices)
	}
	return n
}

// text refuses an empty value, which is what an unset shell variable gives.
func (v *values) text(flag string) string {
	if v.IsSet(flag) && v.String(flag) == "" {
		v.refuse(flag, "a value that is not empty")
	}
	return v.String(flag)
}

func (v *values) group(flag string) *uint32 {
	if !v.IsSet(flag) {
		return nil
	}
	id := v.String(flag)
	if g, err := user.LookupGroup(id); err == nil {
		id = g.Gid
	}
	gid, err := strconv.ParseUint(id, 10, 32)
	if err != nil || gid == math.MaxUint32 {
		v.refuse(flag, "the name of a group in /etc/group, or a group ID")
	}
	return new(uint32(gid))
}

// hostID leaves the range to checkHostID: the limit that is worth telling is the lockspace's.
func (v *values) hostID() int {
	n, err := strconv.Atoi(v.String("host-id"))
	if v.IsSet("host-id") && (err != nil || n < 0 || n > 1<<30) {
		v.refuse("host-id", "a number from 1 to the lockspace's --hosts")
	}
	return n
}

func (v *values) sanlockTimeout() time.Duration {
	return v.seconds("sanlock-watchdog-timeout", 2, 3600)
}

func (v *values) hosts() int               { return v.number("hosts", 1, maxHosts) }
func (v *values) ioTimeout() time.Duration { return v.seconds("io-timeout", 1, 255) }

// maxHosts is the most that any geometry allows.
const maxHosts = 2000
