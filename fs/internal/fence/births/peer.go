package births

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/shared"
)

// askPause keeps two that both get no reports from doing nothing but ask each other.
const askPause = 20 * time.Millisecond

// Peer is another process that keeps a record. Whichever has a gap asks for the other's.
type Peer struct {
	ours      *record
	ask, tell chan struct{}
	toldUntil time.Duration // guarded by the record's lock

	writing sync.Mutex
	out     *json.Encoder
}

// Save writes the record so far, for Inherit in a process that is about to start.
func Save(w io.Writer) error {
	_ = Watch() // the heir is told that there is none
	return json.NewEncoder(w).Encode(machine.snapshot())
}

// Inherit is Watch for a process that goes on from another's record. The time between
// the two is a gap, until the other calls Tell. So is any time that the kernel refuses us.
func Inherit(saved io.Reader, other io.ReadWriteCloser) error {
	var p *past
	if err := json.NewDecoder(saved).Decode(&p); err != nil {
		return err
	}
	machine.start(func() { machine.inherit(p, other) })
	return nil
}

func (r *record) inherit(p *past, other io.ReadWriteCloser) {
	if p == nil {
		r.refusal = errors.New("there is no record to inherit")
		return
	}
	r.latest = map[int]*Birth{}
	r.check() // all before that is a gap
	r.merge(*p)
	r.share(other, p.Until)
}

// Share makes a peer of the process at the other end, until the connection ends.
func Share(other io.ReadWriteCloser) *Peer { return machine.share(other, shared.Now()) }

func (r *record) share(other io.ReadWriteCloser, toldUntil time.Duration) *Peer {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := &Peer{ours: r, ask: make(chan struct{}, 1), tell: make(chan struct{}, 1), toldUntil: toldUntil, out: json.NewEncoder(other)}
	r.peers = append(r.peers, p)
	ended := make(chan struct{})
	go p.speak(ended)
	go func() {
		defer close(ended)
		defer other.Close() // or it could wait for our answer
		r.listen(p, json.NewDecoder(other))
	}()
	return p
}

// listen takes null for a request.
func (r *record) listen(p *Peer, in *json.Decoder) {
	for theirs := (*past)(nil); in.Decode(&theirs) == nil; theirs = nil {
		if theirs == nil {
			nudge(p.tell)
			continue
		}
		r.mu.Lock()
		if r.check(); r.merge(*theirs) {
			r.relay(p)
		}
		p.toldUntil = max(p.toldUntil, theirs.Until)
		r.mu.Unlock()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.peers = slices.DeleteFunc(r.peers, func(other *Peer) bool { return other == p })
}

// relay passes on what one peer has told. The others may have asked before that.
func (r *record) relay(from *Peer) {
	for _, p := range r.peers {
		if p != from {
			nudge(p.tell)
		}
	}
}

// speak leaves it to listen to notice a broken connection.
func (p *Peer) speak(ended <-chan struct{}) {
	for {
		select {
		case <-p.ask:
			_ = p.send(nil)
			time.Sleep(askPause)
		case <-p.tell:
			_ = p.Tell()
		case <-ended:
			return
		}
	}
}

// Tell sends the record so far.
func (p *Peer) Tell() error { return p.send(p.ours.snapshot()) }

func (p *Peer) send(ours *past) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	return p.out.Encode(ours)
}

// snapshot returns nil if there is no record.
func (r *record) snapshot() *past {
	if r.refusal != nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.check() // so that it tells of every gap before its end
	return &past{r.checkedAt, slices.Clone(r.gaps), r.list()}
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
