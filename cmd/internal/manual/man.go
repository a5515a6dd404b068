package manual

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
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
  mount -t fuse.leasefs -o storage=/dev/mapper/b,storage=/dev/mapper/c /dev/mapper/a /mnt/leases
  /dev/mapper/shared /mnt/leases fuse.leasefs _netdev,nofail,x-systemd.mount-timeout=infinity 0 0`

// layout is urfave/cli's template for a page. Its own has no date, and shows each value
// as "". The sections from the options on are in ArgsUsage here.
const layout = `% {{.App.HelpName}} {{.SectionNum}} {{.App.Version}}

# NAME
{{.App.Name}} - {{.App.Usage}}

# SYNOPSIS
{{.App.UsageText}}
{{with .App.Description}}
# DESCRIPTION
{{.}}
{{end}}
{{.App.ArgsUsage}}`

// indented finds the lines whose layout is to be kept.
var indented = regexp.MustCompile(`(?m)(^  .*\n)+`)

// pages returns the man pages by path.
func pages(app *cli.App, date time.Time) (files map[string]string, err error) {
	cli.MarkdownDocTemplate, files = layout, map[string]string{}
	version, _, _ := strings.Cut(app.Version, " ")
	add := func(name string, section int, c *cli.Command, lists, seeAlso string) {
		description, examples, _ := strings.Cut(indented.ReplaceAllString(c.Description+"\n", "```\n$0```\n"), "Examples:\n")
		page := &cli.App{
			Name: name, HelpName: strings.ToUpper(name), Version: fmt.Sprintf(`%s "leasefs %s"`, date.UTC().Format(time.DateOnly), version),
			Usage: c.Usage, UsageText: c.UsageText, Description: description,
			ArgsUsage: lists + "\n# EXAMPLES\n" + examples + "\n# SEE ALSO\n" + seeAlso + "\n",
		}
		text, failed := page.ToManWithSection(section)
		files[fmt.Sprintf("man/man%d/%s.%[1]d", section, name)], err = text, errors.Join(err, failed)
	}
	commands, statuses, mountOptions := "# COMMANDS\n", "# EXIT STATUS\n", "# OPTIONS\n"
	for _, c := range app.VisibleCommands() {
		add("leasefs-"+c.Name, 1, c, optionList(c), "leasefs(1)")
		commands += item(c.Name, fmt.Sprintf("%s; see leasefs-%s(1)", c.Usage, c.Name))
	}
	for _, status := range slices.Sorted(maps.Keys(exit.Meanings)) {
		statuses += item(strconv.Itoa(status), exit.Meanings[status])
	}
	add("leasefs", 1, &cli.Command{Usage: app.Usage, UsageText: "leasefs COMMAND [options] [ARGUMENT...]", Description: app.Description},
		commands+statuses, "flock(1), "+mount.HelperName+"(8), and the manual in /usr/share/doc/leasefs")
	for _, o := range options(app.Command("mount")) {
		if name := strings.TrimLeft(o.names[0], "-"); mount.IsMountOption(name) {
			mountOptions += item(strings.TrimSuffix(name+"="+o.value, "="), o.help)
		}
	}
	add(mount.HelperName, 8, &cli.Command{Usage: "mount leasefs with mount(8) or from fstab", UsageText: "mount -t fuse.leasefs [-o OPTIONS] STORAGE MOUNTPOINT", Description: helperDescription},
		mountOptions+item("storage=PATH", "a further STORAGE, such as another of the lockspace's disks; may be repeated"), "leasefs(1), leasefs-mount(1), fstab(5), systemd.mount(5), mount(8)")
	return files, err
}

func optionList(c *cli.Command) (list string) {
	for _, o := range options(c) {
		list = cmp.Or(list, "# OPTIONS\n") + item(strings.TrimSpace(strings.Join(o.names, ", ")+" "+o.value), o.help)
	}
	return list
}

func item(term, text string) string { return fmt.Sprintf("**%s**: %s\n\n", term, text) }
