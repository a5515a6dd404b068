// Package metrics writes Prometheus's text format. Even its smallest library for that,
// expfmt, would add 3 MB to an executable that the daemon and each guard lock in memory.
package metrics

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// bounds are the buckets of every histogram, in seconds.
var bounds = [...]float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 3600}

// Histogram counts durations. The zero value is empty.
type Histogram struct {
	mu     sync.Mutex
	counts [len(bounds) + 1]uint64
	sum    float64
}

// Observe adds one.
func (h *Histogram) Observe(d time.Duration) {
	i, _ := slices.BinarySearch(bounds[:], d.Seconds())
	h.mu.Lock()
	defer h.mu.Unlock()
	h.counts[i]++
	h.sum += d.Seconds()
}

// Page collects samples in any order, and writes each family's together. The zero value is empty.
type Page struct {
	order    []string
	families map[string][]byte
}

// Labels is a list of labels, formatted.
type Labels string

// With adds a label. Its value must be UTF-8.
func (l Labels) With(name, value string) Labels {
	if l != "" {
		l += ","
	}
	return l + Labels(name+`="`+escaper.Replace(value)+`"`)
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func (p *Page) add(kind, name, help, suffix string, labels Labels, value float64) {
	if p.families == nil {
		p.families = map[string][]byte{}
	}
	text, known := p.families[name]
	if !known {
		p.order, text = append(p.order, name), fmt.Appendf(nil, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
	}
	p.families[name] = fmt.Appendf(text, "%s%s{%s} %s\n", name, suffix, labels, number(value))
}

func number(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }

func (p *Page) Gauge(name, help string, labels Labels, value float64) {
	p.add("gauge", name, help, "", labels, value)
}

func (p *Page) Counter(name, help string, labels Labels, value uint64) {
	p.add("counter", name, help, "", labels, float64(value))
}

func (p *Page) Histogram(name, help string, labels Labels, h *Histogram) {
	h.mu.Lock()
	counts, sum := h.counts, h.sum
	h.mu.Unlock()
	var total uint64
	for i, count := range counts {
		bound := "+Inf"
		if total += count; i < len(bounds) {
			bound = number(bounds[i])
		}
		p.add("histogram", name, help, "_bucket", labels.With("le", bound), float64(total))
	}
	p.add("histogram", name, help, "_sum", labels, sum)
	p.add("histogram", name, help, "_count", labels, float64(total))
}

// Text returns the page.
func (p *Page) Text() (text []byte) {
	for _, name := range p.order {
		text = append(text, p.families[name]...)
	}
	return text
}
