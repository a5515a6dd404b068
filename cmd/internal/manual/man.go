package manual

import (
	"fmt"
	"strings"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/cli/commands/mount"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/urfave/cli/v2"
)

const helperDescription = `mount(8) runs this for the type fuse.leasefs. It does what leasefs mount does, and returns
once leases can be taken. STORAGE may be "none" if the options name all areas.

The generic options of mount(8) are accepted, and so are _netdev, nofail and those that begin
with x-. ro only browses. The mount is always nosuid and nodev. create, foreground, remount,
allow_other and unknown options are refused. A value with a comma goes in double quotes.

A join can take longer than the 90 s that systemd allows a mount, and systemd kills the guard
along with the daemon when that time is up. So always give x-systemd.mount-timeout=infinity.

Examples:
  mount -t fuse.leasefs -o group=ops /dev/mapper/shared /mnt/leases
  /dev/mapper/shared /mnt/leases fuse.leasefs _netdev,nofail,x-systemd.mount-timeout=infinity 0 0`

// pages returns the man pages by path.
func pages(app *cli.App, date time.Time) map[string]string {
	files := map[string]string{}
	add := func(name string, section int, summary, synopsis, description string, rest func(*roff), seeAlso string) {
		r := &roff{}
		version, _, _ := strings.Cut(app.Version, " ")
		fmt.Fprintf(r, ".TH %s %d %s \"leasefs %s\"\n.nh\n.ad l\n", escape(strings.ToUpper(name)), section, date.UTC().Format(time.DateOnly), version)
		r.section("NAME", name+" - "+summary)
		r.section("SYNOPSIS", synopsis)
		description, examples, _ := strings.Cut(description, "Examples:\n")
		r.section("DESCRIPTION", description)
		rest(r)
		r.section("EXAMPLES", examples)
		r.section("SEE ALSO", seeAlso)
		files[fmt.Sprintf("man/man%d/%s.%[1]d", section, name)] = r.String()
	}
	var commands, statuses, mountOptions [][2]string
	for _, c := range app.VisibleCommands() {
		var flags [][2]string
		for _, o := range options(c) {
			flags = append(flags, [2]string{strings.TrimSpace(strings.Join(o.names, ", ") + " " + o.value), o.describe()})
			if c.Name == "mount" && mount.IsMountOption(o.name) {
				mountOptions = append(mountOptions, [2]string{strings.TrimSuffix(o.name+"="+o.value, "="), o.describe()})
			}
		}
		add("leasefs-"+c.Name, 1, c.Usage, c.UsageText, c.Description, func(r *roff) { r.list("OPTIONS", flags) }, "leasefs(1)")
		commands = append(commands, [2]string{c.Name, fmt.Sprintf("%s; see leasefs-%s(1)", c.Usage, c.Name)})
	}
	for _, s := range exit.Meanings() {
		statuses = append(statuses, [2]string{fmt.Sprint(s.Status), s.Text})
	}
	add("leasefs", 1, app.Usage, "leasefs COMMAND [options] [ARGUMENT...]", app.Description, func(r *roff) {
		r.list("COMMANDS", commands)
		r.list("EXIT STATUS", statuses)
	}, "flock(1), "+mount.HelperName+"(8), and the manual in /usr/share/doc/leasefs")
	mountOptions = append(mountOptions, [2]string{"storage=PATH", "search a further STORAGE; may be repeated"})
	add(mount.HelperName, 8, "mount leasefs with mount(8) or from fstab", "mount -t fuse.leasefs [-o OPTIONS] STORAGE MOUNTPOINT",
		helperDescription, func(r *roff) { r.list("OPTIONS", mountOptions) }, "leasefs(1), leasefs-mount(1), fstab(5), systemd.mount(5), mount(8)")
	return files
}

func (o option) describe() string {
	if o.defaultValue == "" {
		return o.usage
	}
	return fmt.Sprintf("%s (default: %s)", o.usage, o.defaultValue)
}

type roff struct{ strings.Builder }

// escape keeps what is copied from a page fit for a shell.
var escape = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`).Replace

// section keeps the layout of indented lines, and fills the others.
func (r *roff) section(title, text string) {
	if strings.TrimSpace(text) == "" {
		return
	}
	fmt.Fprintf(r, ".SH %s\n", title)
	for i, paragraph := range strings.Split(strings.Trim(text, "\n"), "\n\n") {
		if i > 0 {
			r.WriteString(".PP\n")
		}
		verbatim := strings.HasPrefix(paragraph, " ") || strings.Contains(paragraph, "\n ")
		if verbatim {
			r.WriteString(".nf\n")
		}
		for line := range strings.SplitSeq(paragraph, "\n") {
			fmt.Fprintf(r, "\\&%s\n", escape(line))
		}
		if verbatim {
			r.WriteString(".fi\n")
		}
	}
}

func (r *roff) list(title string, items [][2]string) {
	for i, item := range items {
		if i == 0 {
			fmt.Fprintf(r, ".SH %s\n", title)
		}
		fmt.Fprintf(r, ".TP\n\\fB%s\\fR\n\\&%s\n", escape(item[0]), escape(item[1]))
	}
}
