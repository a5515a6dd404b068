package job

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/page"
)

// holderPoll is how often a waiter that someone watches looks who is ahead.
const holderPoll = time.Second

// reportHolders says who is being waited for, and again when that changes.
func reportHolders(fd int, o Options) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for last := ""; ; {
			text, err := page.Read(fd)
			if now := describeHolders(text); err == nil && now != last && text.Get("holder") != "" {
				o.Progress(fmt.Sprintf("waiting for %q, which is held by %s", o.File, now))
				last = now
			}
			select {
			case stopped <- struct{}{}:
				return
			case <-time.After(holderPoll):
			}
		}
	}()
	return func() { <-stopped }
}

func describeHolders(p page.Page) string {
	var holders []string
	for _, line := range p.All("holder") {
		fields := strings.SplitN(line, " ", 4)
		if len(fields) < 4 {
			continue
		}
		text := fmt.Sprintf("%s (host %s, %s)", cmp.Or(fields[3], "an earlier user of its ID"), fields[0], fields[2])
		for _, process := range p.All("process") {
			if rest, ok := strings.CutPrefix(process, fields[0]+" "); ok {
				text += ", process " + rest
			}
		}
		holders = append(holders, text)
	}
	if len(holders) == 0 {
		return "another holder, or a waiter that came earlier"
	}
	text := strings.Join(holders, "; ")
	if note := p.Get("note"); note != "" {
		text += ": " + note
	}
	return text
}
