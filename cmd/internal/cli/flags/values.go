package flags

import (
	"cmp"
	"fmt"
	"math"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/lease"
	"github.com/leasefs/leasefs/lease/direct"
	"github.com/urfave/cli/v2"
)

// Values reads flags and keeps the first error. A flag that was not given reads
// as zero, which the engine takes for its default, so a zero that was given
// must be refused here.
type Values struct {
	*cli.Context
	Err error
}

func (v *Values) Refuse(flag, want string) {
	v.Err = cmp.Or(v.Err, exit.Usage(fmt.Sprintf("--%s is %q; use %s", flag, v.String(flag), want)))
}

func (v *Values) Number(flag string, least, most int) int {
	n, err := strconv.Atoi(v.String(flag))
	if v.IsSet(flag) && (err != nil || n < least || n > most) {
		v.Refuse(flag, fmt.Sprintf("a number from %d to %d", least, most))
	}
	return n
}

func parseTime(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	return time.ParseDuration(text)
}

func (v *Values) Duration(flag string) time.Duration {
	d, err := parseTime(v.String(flag))
	if v.IsSet(flag) && (err != nil || d < 0) {
		v.Refuse(flag, "a time that is not negative, written as 0.5, 5, 5s, 2m or 1h")
	}
	return d
}

// Period also takes days and weeks.
func (v *Values) Period(flag string) time.Duration {
	text, scale := v.String(flag), time.Duration(1)
	for unit, hours := range map[string]time.Duration{"d": 24, "w": 7 * 24} {
		if number, ok := strings.CutSuffix(text, unit); ok && strings.Trim(number, "0123456789.") == "" {
			text, scale = number+"h", hours
		}
	}
	d, err := parseTime(text)
	if v.IsSet(flag) && (err != nil || d > lease.MaxPeriod/scale || d*scale < time.Second) {
		v.Refuse(flag, "a time from a second to ten years, written as 90, 10m, 6h, 1d or 1w")
	}
	return d * scale
}

func (v *Values) Seconds(flag string, least, most int) time.Duration {
	d, err := parseTime(v.String(flag))
	if v.IsSet(flag) && (err != nil || d%time.Second != 0 || d.Seconds() < float64(least) || d.Seconds() > float64(most)) {
		v.Refuse(flag, fmt.Sprintf("whole seconds from %d to %d, written as 5, 5s or 2m", least, most))
	}
	return d
}

func (v *Values) Size(flag, choices string) int64 {
	n, err := direct.ParseSize(v.String(flag))
	if v.IsSet(flag) && (err != nil || n == 0 || n > math.MaxInt32) {
		v.Refuse(flag, choices)
	}
	return n
}

// Text refuses an empty value, which is what an unset shell variable gives.
func (v *Values) Text(flag string) string {
	if v.IsSet(flag) && v.String(flag) == "" {
		v.Refuse(flag, "a value that is not empty")
	}
	return v.String(flag)
}

func (v *Values) Group(flag string) *uint32 {
	if !v.IsSet(flag) {
		return nil
	}
	id := v.String(flag)
	if g, err := user.LookupGroup(id); err == nil {
		id = g.Gid
	}
	gid, err := strconv.ParseUint(id, 10, 32)
	if err != nil || gid == math.MaxUint32 {
		v.Refuse(flag, "the name of a group in /etc/group, or a group ID")
	}
	return new(uint32(gid))
}

// HostID leaves the range to package storage: the limit that is worth telling is the lockspace's.
func (v *Values) HostID() int {
	n, err := strconv.Atoi(v.String("host-id"))
	if v.IsSet("host-id") && (err != nil || n < 0 || n > 1<<30) {
		v.Refuse("host-id", "a number from 1 to the lockspace's --hosts")
	}
	return n
}

func (v *Values) SanlockTimeout() time.Duration {
	return v.Seconds("sanlock-watchdog-timeout", 2, 3600)
}
