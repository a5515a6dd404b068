package mount

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/cli/flags"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/urfave/cli/v2"
)

// HelperName is the name under which mount(8) runs leasefs for the type fuse.leasefs.
const HelperName = "mount.fuse.leasefs"

// genericOptions are for mount(8) and systemd, or change nothing in files that
// hold no data. So are those that begin with "x-".
var genericOptions = strings.Fields(`defaults auto noauto nofail _netdev comment= user user= nouser users nousers
	owner noowner group nogroup suid nosuid dev nodev exec noexec sync async dirsync atime noatime diratime nodiratime
	relatime norelatime strictatime nostrictatime lazytime nolazytime iversion noiversion mand nomand silent loud
	symfollow nosymfollow default_permissions`)

// refusedOptions say why, by name.
var refusedOptions = map[string]string{
	"create":      "a share that is missing at boot would become a private lockspace; run leasefs init once instead",
	"foreground":  "mount would never return; use leasefs mount --foreground",
	"remount":     "a mount cannot be changed; unmount it, and mount it again",
	"allow_other": "a mount by root is visible to all users already; group=GROUP lets them take leases",
}

// IsMountOption reports whether a flag of mount may be given with -o.
func IsMountOption(name string) bool { return refusedOptions[name] == "" && name != "help" }

// IsHelperCall also knows FUSE's own helper, which runs "leasefs STORAGE MOUNTPOINT -o OPTIONS".
func IsHelperCall(app *cli.App, args []string) bool {
	return filepath.Base(args[0]) == HelperName || len(args) == 5 && args[3] == "-o" && app.Command(args[1]) == nil
}

// FromHelperCall turns mount(8)'s arguments into those of leasefs mount.
func FromHelperCall(command *cli.Command, args []string) ([]string, error) {
	var operands, options []string
	// mount -a and systemd know a line of fstab in the mount table by its first field.
	command.Action = func(c *cli.Context) error { return runMount(c, operands[0]) }
	for rest := args[1:]; len(rest) > 0; rest = rest[1:] {
		switch arg := rest[0]; {
		case len(arg) < 2 || arg[0] != '-':
			operands = append(operands, arg)
		case arg == "-h" || arg == "--help":
			return []string{"leasefs", "mount", arg}, nil
		case arg == "-o" && len(rest) > 1:
			options, rest = append(options, rest[1]), rest[1:]
		case arg == "-t" && len(rest) > 1:
			rest = rest[1:]
		case strings.Trim(arg[1:], "sfnv") != "":
			return nil, exit.Usage(fmt.Sprintf("%s takes -o OPTIONS, -f, -n, -s and -v, not %q", HelperName, arg))
		case strings.Contains(arg, "f"):
			command.Action = func(c *cli.Context) error { // fake: only check
				_, err := readMountFlags(c)
				return err
			}
		}
	}
	if len(operands) != 2 {
		return nil, exit.Usage(HelperName + " takes STORAGE and MOUNTPOINT, as in: mount -t fuse.leasefs /dev/mapper/shared /mnt/leases")
	}
	given, paths, err := readMountOptions(command, strings.Join(options, ","))
	if err == nil && len(paths) > 0 && isPlaceholder(operands[0]) {
		return nil, exit.Usage(fmt.Sprintf("%q is taken for storage too, and does not exist; with storage= alone, write none in its place", operands[0]))
	} else if operands[0] != "none" {
		paths = slices.Insert(paths, 0, operands[0])
	}
	return slices.Concat([]string{"leasefs", "mount"}, given, []string{"--"}, paths, operands[1:]), err
}

// isPlaceholder is for a first field such as "leasefs". It asks nothing of a path, whose storage may hang.
func isPlaceholder(field string) bool {
	if field == "none" || strings.Contains(field, "/") {
		return false
	}
	_, err := os.Stat(field)
	return err != nil
}

// readMountOptions gives each flag of mount an option of the same name. One that
// is unknown is refused even under mount -s: it may be a misspelt uuid or watchdog.
func readMountOptions(command *cli.Command, text string) (given, paths []string, err error) {
	options, err := splitOptions(text)
	if err != nil {
		return nil, nil, err
	}
	readOnly := false
	for _, option := range options {
		option = strings.TrimSpace(option) // a stray CR must not become part of a path or a name
		spelt, value, hasValue := strings.Cut(option, "=")
		name := strings.ReplaceAll(spelt, "_", "-")
		switch {
		case option == "ro" || option == "rw":
			readOnly = option == "ro"
		case option == "" || strings.HasPrefix(strings.ToLower(option), "x-"):
		case slices.Contains(genericOptions, option) || hasValue && slices.Contains(genericOptions, spelt+"="):
		case refusedOptions[spelt] != "":
			return nil, nil, exit.Usage(fmt.Sprintf("the option %s is refused: %s", spelt, refusedOptions[spelt]))
		case name != "storage" && (flags.Find(command, name) == nil || !IsMountOption(name)):
			return nil, nil, exit.Usage(fmt.Sprintf("unknown option %q; options are in lower case, with commas between them; see man %s", option, HelperName))
		case value == "" && (name == "storage" || flags.TakesValue(command, name)):
			return nil, nil, exit.Usage(fmt.Sprintf("the option %s needs a value: write %[1]s=VALUE", spelt))
		case name == "storage":
			paths = append(paths, value)
		case hasValue:
			given = append(given, "--"+name+"="+value)
		default:
			given = append(given, "--"+name)
		}
	}
	if readOnly {
		given = append(given, "--read-only")
	}
	return given, paths, nil
}

// splitOptions splits at commas outside double quotes, as libmount does, and drops the quotes.
func splitOptions(text string) ([]string, error) {
	options, quoted := []string{""}, false
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			options = append(options, "")
		default:
			options[len(options)-1] += text[i : i+1]
		}
	}
	if quoted {
		return nil, exit.Usage(fmt.Sprintf("the options %q have a quote that is not closed", text))
	}
	return options, nil
}
