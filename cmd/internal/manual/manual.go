// Package manual makes the man pages and the shell completions from the
// definitions of the commands, so that they cannot fall behind.
package manual

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	leasefs "github.com/leasefs/leasefs/cmd/internal/cli"
	"github.com/leasefs/leasefs/cmd/internal/cli/flags"
	"github.com/urfave/cli/v2"
)

// Write puts the files under dir, laid out as in /usr/share. The date goes on the pages.
func Write(dir string, date time.Time) error {
	app := leasefs.App()
	files, err := pages(app, date)
	files["bash-completion/completions/leasefs"] = bashCompletion(app)
	files["zsh/site-functions/_leasefs"] = zshCompletion(app)
	for name, text := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
	}
	return err
}

// option is a flag, as --help shows it.
type option struct {
	names   []string // with their dashes
	value   string   // what its value is called; empty for a switch
	usage   string
	help    string // the usage and the default
	choices []string
}

var (
	// choiceList finds the end of a usage such as "the log's FORMAT: text or json".
	choiceList = regexp.MustCompile(`: ((?:\w+, )*\w+) or (?:(\w+)|a \w+)$`)
	// actionLine finds the actions that a command with a parser of its own lists.
	actionLine = regexp.MustCompile(`(?m)^  ([a-z_]+) (?:-|path|\[)`)
)

func options(command *cli.Command) (all []option) {
	for _, f := range command.VisibleFlags() {
		form, help, _ := strings.Cut(f.String(), "\t") // "--wait TIME, -w TIME"
		o := option{help: help}
		o.usage, _, _ = strings.Cut(help, " (default: ")
		for _, name := range f.Names() {
			o.names = append(o.names, "--"[:min(len(name), 2)]+name)
		}
		if flags.TakesValue(command, f.Names()[0]) {
			o.value = strings.TrimSuffix(strings.Fields(form)[1], ",")
		}
		if m := choiceList.FindStringSubmatch(o.usage); m != nil {
			o.choices = strings.Fields(strings.ReplaceAll(m[1], ",", "") + " " + m[2])
		}
		all = append(all, o)
	}
	return all
}

func actions(command *cli.Command) (names []string) {
	for _, m := range actionLine.FindAllStringSubmatch(command.Description, -1) {
		names = append(names, m[1])
	}
	return slices.Compact(names)
}

// runsCommand reports whether the words after the first operand are another program's.
func runsCommand(command *cli.Command) bool { return strings.Contains(command.UsageText, " COMMAND") }
