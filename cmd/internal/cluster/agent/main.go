// Command agent runs the jobs of package cluster in a guest. Its argument is the
// serial port that leads outside.
package main

import (
	"bufio"
	"encoding/json"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"github.com/leasefs/leasefs/cmd/internal/cluster"
)

// endMark follows a job's output, since a daemon that it started may keep the pipe open.
const endMark = "\x00end"

type agent struct {
	mu   sync.Mutex // for both fields
	out  *json.Encoder
	jobs map[int]job
}

type job struct {
	group int
	input io.Writer
}

func main() {
	port, err := os.OpenFile(os.Args[1], os.O_RDWR, 0)
	must(err)
	a := &agent{out: json.NewEncoder(port), jobs: map[int]job{}}
	a.send(cluster.Event{})
	for in := json.NewDecoder(port); ; {
		var r cluster.Request
		must(in.Decode(&r))
		a.serve(r)
	}
}

// serve ignores errors in signalling and writing: the job may just have ended.
func (a *agent) serve(r cluster.Request) {
	a.mu.Lock()
	j, running := a.jobs[r.Job]
	a.mu.Unlock()
	switch {
	case r.Script != "":
		a.start(r.Job, r.Script)
	case running && r.Kill:
		_ = syscall.Kill(-j.group, syscall.SIGKILL)
	case running:
		_, _ = io.WriteString(j.input, r.Input)
	}
}

func (a *agent) start(id int, script string) {
	output, w, err := os.Pipe()
	must(err)
	cmd := exec.Command("bash", "-c", script)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = w, w, &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	must(err)
	must(cmd.Start())
	a.mu.Lock()
	a.jobs[id] = job{cmd.Process.Pid, input}
	a.mu.Unlock()

	status := make(chan int, 1)
	go func() {
		defer w.Close()
		status <- wait(cmd)
		a.mu.Lock()
		delete(a.jobs, id)
		a.mu.Unlock()
		_, err := io.WriteString(w, endMark+"\n")
		must(err)
	}()
	go func() {
		defer output.Close()
		a.relay(id, output)
		a.send(cluster.Event{Job: id, Ended: true, Status: <-status})
	}()
}

func (a *agent) relay(id int, output io.Reader) {
	for lines, last := bufio.NewReader(output), false; !last; {
		line, err := lines.ReadString('\n')
		must(err)
		if line, last = strings.CutSuffix(line[:len(line)-1], endMark); line != "" || !last {
			a.send(cluster.Event{Job: id, Line: line})
		}
	}
}

func (a *agent) send(e cluster.Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	must(a.out.Encode(e))
}

func wait(cmd *exec.Cmd) int {
	_ = cmd.Wait() // the status says it all
	status := cmd.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
