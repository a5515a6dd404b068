package manual

import (
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"
)

// option is a flag, as people are to see it.
type option struct {
	names        []string // with their dashes
	name         string   // the first, without
	value        string   // what its value is called; empty for a switch
	usage        string
	defaultValue string
	choices      []string
}

var (
	placeholder = regexp.MustCompile("`([^`]+)`")
	// choiceList finds the end of a usage such as "the log's FORMAT: text or json".
	choiceList = regexp.MustCompile(`: ((?:\w+, )*\w+) or (?:(\w+)|a \w+)$`)
	// actionLine finds the actions that a command with a parser of its own lists.
	actionLine = regexp.MustCompile(`(?m)^  ([a-z_]+) (?:-|path|\[)`)
)

func options(command *cli.Command) (all []option) {
	for _, f := range command.VisibleFlags() {
		doc := f.(cli.DocGenerationFlag)
		o := option{name: f.Names()[0], usage: strings.ReplaceAll(doc.GetUsage(), "`", "")}
		for _, name := range f.Names() {
			o.names = append(o.names, "--"[:min(len(name), 2)]+name)
		}
		if doc.TakesValue() {
			o.value, o.defaultValue = "VALUE", doc.GetDefaultText()
			if s, ok := f.(*cli.StringFlag); ok && s.DefaultText == "" {
				o.defaultValue = s.Value
			}
			if m := placeholder.FindStringSubmatch(doc.GetUsage()); m != nil {
				o.value = m[1]
			}
			if m := choiceList.FindStringSubmatch(o.usage); m != nil {
				o.choices = strings.Fields(strings.ReplaceAll(m[1], ",", "") + " " + m[2])
			}
		}
		all = append(all, o)
	}
	return all
}

func actions(command *cli.Command) (names []string) {
	seen := map[string]bool{"leasefs": true}
	for _, m := range actionLine.FindAllStringSubmatch(command.Description, -1) {
		if command.SkipFlagParsing && !seen[m[1]] {
			names, seen[m[1]] = append(names, m[1]), true
		}
	}
	return names
}

// runsCommand reports whether the words after the first operand are another program's.
func runsCommand(command *cli.Command) bool { return strings.Contains(command.UsageText, " COMMAND") }
