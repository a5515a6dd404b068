package status

import (
	"fmt"
	"strings"

	"github.com/mattn/go-runewidth"
)

// style is the parameter of a terminal's colour sequence.
type style string

const (
	normal style = ""
	bold   style = "1"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

type cell struct {
	text  string
	style style
}

type screen struct {
	strings.Builder
	colour bool
}

func (s *screen) paint(c cell) string {
	if !s.colour || c.style == normal {
		return c.text
	}
	return fmt.Sprintf("\x1b[%sm%s\x1b[0m", c.style, c.text)
}

// table aligns by what shows, which text/tabwriter cannot do for colours or wide characters.
func (s *screen) table(heading []string, rows [][]cell) {
	if len(rows) == 0 {
		return
	}
	var head []cell
	for _, text := range heading {
		head = append(head, cell{text, bold})
	}
	rows = append([][]cell{head}, rows...)
	widths := make([]int, len(heading))
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], runewidth.StringWidth(c.text))
		}
	}
	s.WriteString("\n")
	for _, row := range rows {
		line := ""
		for i, c := range row {
			line += s.paint(c) + strings.Repeat(" ", widths[i]-runewidth.StringWidth(c.text)+2)
		}
		s.WriteString(strings.TrimRight(line, " ") + "\n")
	}
}
