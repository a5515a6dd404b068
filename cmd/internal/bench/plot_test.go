package bench

import (
	"encoding/xml"
	"fmt"
	"html"
	"strings"
	"testing"
)

// chart is one row's part of the plot. Its bars share an axis that begins at 0.
type chart struct {
	unit string
	bars []bar
}

type bar struct {
	name  string
	value float64
}

// The plot's measures, in pixels.
const (
	plotWidth  = 760
	margin     = 16
	barsBegin  = 220
	longestBar = 470
	lineHeight = 20
)

func (b bar) colour() string {
	switch {
	case strings.HasPrefix(b.name, "leasefs"):
		return "#0072b2"
	case strings.HasPrefix(b.name, "sanlock"), strings.HasPrefix(b.name, "etcd"):
		return "#e69f00"
	}
	return "#999999" // a floor
}

func plot(machine string, reports []*report) string {
	var body strings.Builder
	y := margin
	text := func(x float64, attributes, content string) {
		fmt.Fprintf(&body, "<text x=\"%.0f\" y=\"%d\"%s>%s</text>\n", x, y, attributes, html.EscapeString(content))
	}
	const faint, right = ` fill="#555"`, ` text-anchor="end"`
	for _, r := range reports {
		if len(r.chart.bars) == 0 {
			continue
		}
		y += lineHeight
		text(margin, ` font-weight="bold"`, r.title)
		text(plotWidth-margin, faint+right, r.chart.unit)
		most := 0.0
		for _, b := range r.chart.bars {
			most = max(most, b.value)
		}
		for _, b := range r.chart.bars {
			y += lineHeight
			length := longestBar * b.value / most
			text(barsBegin-8, right, b.name)
			fmt.Fprintf(&body, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"14\" fill=\"%s\"/>\n", barsBegin, y-12, length, b.colour())
			text(barsBegin+length+6, "", digits(b.value))
		}
		y += lineHeight / 2
	}
	y += lineHeight
	text(margin, faint+` font-size="11"`, machine)
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, plotWidth, y+margin, &body)
}

func TestBarsAreInProportion(t *testing.T) {
	svg := plot("a <machine>", []*report{{title: "no chart"}, {title: "a & b", chart: chart{"ms", []bar{{"leasefs", 1}, {"sanlock", 4}}}}})
	var drawn struct {
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(svg), &drawn); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(drawn); got != "{[{100%} {117.5} {470.0}] [a & b ms leasefs 1 sanlock 4 a <machine>]}" {
		t.Errorf("drew %s", got)
	}
}
