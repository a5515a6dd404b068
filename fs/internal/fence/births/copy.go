package births

import (
	"encoding/json"
	"io"
	"time"
)

// past is a record in the form in which one process hands it to another.
type past struct {
	Began, MissedAt time.Duration
	Births          []listed // each after its parent
}

type listed struct {
	PID    int
	At     time.Duration
	Parent int  // its place in the list, or -1
	Latest bool // with its PID
}

// Save writes the record so far, for a process whose own has begun already.
func Save(w io.Writer) error {
	r := machine()
	r.mu.Lock()
	r.catchUp()
	p := past{time.Duration(r.began.Load()), r.missedAt, r.list()}
	r.mu.Unlock()
	return json.NewEncoder(w).Encode(p)
}

// Load extends the record into the past with what Save wrote.
func Load(from io.Reader) error {
	var p past
	if err := json.NewDecoder(from).Decode(&p); err != nil {
		return err
	}
	r := machine()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.catchUp()
	r.prepend(p)
	return nil
}

func (r *record) list() (all []listed) {
	places := map[*Birth]int{nil: -1}
	var place func(*Birth) int
	place = func(b *Birth) int {
		if _, done := places[b]; !done {
			entry := listed{b.PID, b.At, place(b.Parent), r.latest[b.PID] == b}
			places[b], all = len(all), append(all, entry)
		}
		return places[b]
	}
	for _, b := range r.latest {
		place(b)
	}
	return all
}

// prepend builds the record anew from the past, and then repeats the forks that this lacks.
func (r *record) prepend(p past) {
	own := r.list()
	clear(r.latest)
	var built []*Birth
	for _, l := range p.Births {
		b := &Birth{PID: l.PID, At: l.At}
		if l.Parent >= 0 {
			b.Parent, b.depth = built[l.Parent], built[l.Parent].depth+1
		}
		if built = append(built, b); l.Latest {
			r.latest[b.PID] = b
		}
	}
	// The two records overlap, and date a fork slightly differently.
	var lacking []fork
	for _, b := range own {
		if known := r.latest[b.PID]; b.Parent >= 0 && (known == nil || known.At+forkTime < b.At) {
			lacking = append(lacking, fork{own[b.Parent].PID, b.PID, b.At})
		}
	}
	r.addAll(lacking)
	r.began.Store(int64(p.Began))
	r.missedAt = max(r.missedAt, p.MissedAt)
}
