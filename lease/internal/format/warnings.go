package format

import "sync"

// maxWarnings bounds those that nobody takes.
const maxWarnings = 100

// Warnings are the faults that a Host has made up for.
type Warnings struct {
	mu      sync.Mutex
	untaken []error
}

func (w *Warnings) Warn(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.untaken) < maxWarnings {
		w.untaken = append(w.untaken, err)
	}
}

func (w *Warnings) TakeWarnings() (warnings []error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	warnings, w.untaken = w.untaken, nil
	return warnings
}
