package births

import (
	"encoding/json"
	"io"
	"slices"
	"time"
)

// past is a record in the form in which one process hands it to another.
type past struct {
	Began, Until, MissedAt time.Duration
	Forks                  []fork
}

// Save writes the record so far, for a process whose own has begun already.
func Save(w io.Writer) error {
	r := machine()
	r.mu.Lock()
	until := r.catchUp()
	p := past{r.began, until, r.missedAt, r.forks()}
	r.mu.Unlock()
	return json.NewEncoder(w).Encode(p)
}

// Load extends the record into the past with what Save wrote. It must come before any question about a birth.
func Load(from io.Reader) error {
	var p past
	if err := json.NewDecoder(from).Decode(&p); err != nil {
		return err
	}
	r := machine()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.catchUp()
	later := slices.DeleteFunc(r.forks(), func(f fork) bool { return f.At < p.Until })
	clear(r.latest)
	r.began, r.missedAt = p.Began, max(r.missedAt, p.MissedAt)
	r.addAll(append(p.Forks, later...))
	return nil
}

// forks returns those that would build the record again.
func (r *record) forks() (forks []fork) {
	listed := map[*Birth]bool{}
	for _, b := range r.latest {
		for ; b.Parent != nil && !listed[b]; b = b.Parent {
			listed[b], forks = true, append(forks, fork{b.Parent.PID, b.PID, b.At})
		}
	}
	return forks
}
