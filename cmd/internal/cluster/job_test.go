package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

// poweredOff is the status of a job whose machine went off.
const poweredOff = -1

// agent is our end of the line to a guest's agent.
type agent struct {
	name        string
	socket      io.ReadWriteCloser
	ready, gone chan struct{}
	sending     sync.Mutex

	mu   sync.Mutex
	jobs map[int]*job // those that run; nil once the agent has gone
	last int
}

// job is a script in a guest.
type job struct {
	agent *agent
	id    int

	ended   chan struct{}
	status  int // this and endedAt are set once it has ended
	endedAt time.Time

	mu    sync.Mutex
	lines []string      // not yet taken by next
	more  chan struct{} // has a value after each new line
}

func newAgent(name string, socket io.ReadWriteCloser) *agent {
	return &agent{name: name, socket: socket, ready: make(chan struct{}), gone: make(chan struct{}), jobs: map[int]*job{}}
}

func (a *agent) listen() {
	defer a.socket.Close()
	for in := json.NewDecoder(a.socket); ; {
		var e Event
		if in.Decode(&e) != nil {
			break
		}
		a.deliver(e)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, j := range a.jobs {
		j.end(poweredOff)
	}
	a.jobs = nil
	close(a.gone)
}

func (a *agent) deliver(e Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch j := a.jobs[e.Job]; {
	case e.Job == 0:
		close(a.ready)
	case e.Ended:
		delete(a.jobs, e.Job)
		j.trace(fmt.Sprint("exit status ", e.Status))
		j.end(e.Status)
	default:
		j.trace(e.Line)
		j.add(e.Line)
	}
}

func (a *agent) send(r Request) {
	a.sending.Lock()
	defer a.sending.Unlock()
	_ = json.NewEncoder(a.socket).Encode(r) // listen notices a broken socket
}

func (a *agent) start(script string) *job {
	a.mu.Lock()
	a.last++
	j := &job{agent: a, id: a.last, ended: make(chan struct{}), more: make(chan struct{}, 1)}
	if a.jobs == nil {
		j.end(poweredOff)
	} else {
		a.jobs[j.id] = j
	}
	a.mu.Unlock()
	j.trace("$ " + script)
	a.send(Request{Job: j.id, Script: script})
	return j
}

func (j *job) tell(line string) { j.agent.send(Request{Job: j.id, Input: line + "\n"}) }
func (j *job) kill()            { j.agent.send(Request{Job: j.id, Kill: true}) }

func (j *job) trace(text string) {
	if *tracing && text != "" {
		fmt.Printf("%s %s job %d: %s\n", time.Now().Format("15:04:05.000"), j.agent.name, j.id, text)
	}
}

func (j *job) end(status int) {
	j.status, j.endedAt = status, time.Now()
	close(j.ended)
}

func (j *job) add(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
	select {
	case j.more <- struct{}{}:
	default:
	}
}

// next waits for a line, and reports false if the job has ended without one.
func (j *job) next() (string, bool) {
	for {
		ended := closed(j.ended)
		if line, ok := j.take(); ok || ended {
			return line, ok
		}
		select {
		case <-j.more:
		case <-j.ended:
		}
	}
}

func (j *job) take() (line string, ok bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if ok = len(j.lines) > 0; ok {
		line, j.lines = j.lines[0], j.lines[1:]
	}
	return line, ok
}

// output returns the lines that next has not.
func (j *job) output() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Join(j.lines, "\n")
}
