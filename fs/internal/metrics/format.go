// Package metrics counts what a lockspace does, and writes that in Prometheus's text
// format. Even its smallest library for that, expfmt, would add 3 MB to an executable
// that the daemon and each guard lock in memory.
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

// page collects samples in any order, and writes each family's together.
type page struct {
	order    []string
	families map[string][]byte
}

// labelList is a list of labels, formatted.
type labelList string

// with adds a label. Its value must be UTF-8.
func (l labelList) with(name, value string) labelList {
	if l != "" {
		l += ","
	}
	return l + labelList(name+`="`+escaper.Replace(value)+`"`)
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func (p *page) add(kind, name, help, suffix string, labels labelList, value float64) {
	text, known := p.families[name]
	if !known {
		p.order, text = append(p.order, name), fmt.Appendf(nil, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
	}
	p.families[name] = fmt.Appendf(text, "%s%s{%s} %s\n", name, suffix, labels, number(value))
}

func number(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }

func (p *page) gauge(name, help string, labels labelList, value float64) {
	p.add("gauge", name, help, "", labels, value)
}

func (p *page) counter(name, help string, labels labelList, value uint64) {
	p.add("counter", name, help, "", labels, float64(value))
}

func (p *page) histogram(name, help string, labels labelList, h *Histogram) {
	h.mu.Lock()
	counts, sum := h.counts, h.sum
	h.mu.Unlock()
	var total uint64
	for i, count := range counts {
		bound := "+Inf"
		if total += count; i < len(bounds) {
			bound = number(bounds[i])
		}
		p.add("histogram", name, help, "_bucket", labels.with("le", bound), float64(total))
	}
	p.add("histogram", name, help, "_sum", labels, sum)
	p.add("histogram", name, help, "_count", labels, float64(total))
}
