package bench

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"golang.org/x/sys/unix"
)

// driver is a running testdata/driver.c.
type driver struct {
	b        *testing.B
	requests io.Writer
	pipe     *os.File
	answers  *bufio.Reader
	total    int // cycles so far
}

// cycle is when one acquisition began and succeeded, and when its release returned.
type cycle struct {
	began, granted, ended time.Duration
}

// startDriver takes the driver's environment, or nil for ours.
func startDriver(b *testing.B, env []string, args ...string) *driver {
	cmd := exec.Command(*driverPath, args...)
	cmd.Env, cmd.Stderr = env, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	requests, err := cmd.StdinPipe()
	rig.Must(b, err)
	pipe, theirEnd, err := os.Pipe()
	rig.Must(b, err)
	defer theirEnd.Close()
	cmd.Stdout = theirEnd
	rig.Must(b, cmd.Start())
	b.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it is not reaped yet, so the ID is still its own
		_ = cmd.Wait()                                      // a failure has shown as a missing answer
		pipe.Close()
	})
	return &driver{b: b, requests: requests, pipe: pipe, answers: bufio.NewReader(pipe)}
}

func (d *driver) ask(count int, deadline, hold time.Duration) {
	_, err := fmt.Fprintln(d.requests, count, int64(deadline), int64(hold))
	rig.Must(d.b, err)
}

// answer returns the cycles, and when the last release was over.
func (d *driver) answer() (cycles []cycle, settled time.Duration) {
	rig.Must(d.b, d.pipe.SetReadDeadline(time.Now().Add(rig.Patience)))
	for {
		var c cycle
		if _, err := fmt.Fscanln(d.answers, &c.began, &c.granted, &c.ended); err != nil {
			d.b.Fatalf("the driver gave no answer: %v", err)
		}
		if c.began == 0 {
			d.total += len(cycles)
			return cycles, c.ended
		}
		cycles = append(cycles, c)
	}
}

// batch times cycles back to back. Where a release goes on in the background
// the next cycle waits for it, so all but the first pay for exactly one.
func (d *driver) batch(count int) (times samples) {
	d.ask(count+1, math.MaxInt64, 0)
	cycles, _ := d.answer()
	for _, c := range cycles[1:] {
		times = append(times, c.ended-c.began)
	}
	return times
}

// contender is one way of doing a row's work.
type contender struct {
	name string
	*driver
	times samples
}

// interleave gives each contender short turns, so that a change in the machine's
// load hits all alike. The first round only warms up.
func interleave(r *report, rounds, batch int, contenders ...*contender) {
	for round := range 1 + rounds {
		for i := range contenders {
			c := contenders[(round+i)%len(contenders)]
			if times := c.batch(batch); round > 0 {
				c.times = append(c.times, times...)
			}
			time.Sleep(quiet)
		}
	}
	for _, c := range contenders {
		r.times(c.name, c.times)
	}
}

// quiet lets a release that nothing waits for end before the next contender's turn.
const quiet = 10 * time.Millisecond

// team is drivers that run at once, and their results so far.
type team struct {
	drivers []*driver
	elapsed time.Duration
	waits   samples
	cycles  samples
}

// run starts cycles for that long. The time counted lasts until every release is over.
func (t *team) run(window, hold time.Duration) {
	began := monotonic(t.drivers[0].b)
	for _, d := range t.drivers {
		d.ask(math.MaxInt32, began+window, hold)
	}
	ended := began
	for _, d := range t.drivers {
		cycles, settled := d.answer()
		for _, c := range cycles {
			t.waits, t.cycles = append(t.waits, c.granted-c.began), append(t.cycles, c.ended-c.began)
		}
		ended = max(ended, settled)
	}
	t.elapsed += ended - began
}

func (t *team) perSecond() float64 { return float64(len(t.cycles)) / t.elapsed.Seconds() }

// evenness is the least served driver's share of what the most served got, in percent.
func (t *team) evenness() float64 {
	least, most := math.MaxInt, 0
	for _, d := range t.drivers {
		least, most = min(least, d.total), max(most, d.total)
	}
	return 100 * float64(least) / float64(most)
}

func monotonic(b *testing.B) time.Duration {
	var now unix.Timespec
	rig.Must(b, unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
	return time.Duration(now.Nano())
}
