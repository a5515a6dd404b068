package job

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"
)

const (
	statusPoll = time.Second
	// answerTime is how long a mount that is not frozen may take over .status.
	answerTime = time.Second
)

// watch follows the lockspace's .status. Stopping a job is the daemon's and the
// guard's task; this names the cause, and stands in when both have died.
type watch struct {
	fd         int
	generation string
	lifetime   time.Duration // 8T
	grace      time.Duration // W/2
	expiry     atomic.Pointer[time.Time]
	hurried    chan struct{}
	lost       chan error
}

func newWatch(fd int, status page) (*watch, error) {
	t, errT := seconds(status, "io_timeout")
	fence, errW := seconds(status, "fence_timeout")
	w := &watch{
		fd: fd, generation: status.get("generation"), lifetime: 8 * t, grace: fence / 2,
		hurried: make(chan struct{}, 1), lost: make(chan error, 1),
	}
	if err := cmp.Or(errT, errW, w.judge(status)); err != nil {
		return nil, err
	}
	go w.follow()
	return w, nil
}

func seconds(p page, label string) (time.Duration, error) {
	n, err := strconv.ParseFloat(p.get(label), 64)
	if err != nil {
		return 0, fmt.Errorf(".status has no number for %s", label)
	}
	return time.Duration(n * float64(time.Second)), nil
}

func (w *watch) follow() {
	for {
		select {
		case <-time.After(statusPoll):
		case <-w.hurried:
		}
		if _, cause := w.ask(time.Until(*w.expiry.Load())); cause != nil {
			w.lost <- cause
			return
		}
	}
}

// hurry has the next look come at once.
func (w *watch) hurry() {
	select {
	case w.hurried <- struct{}{}:
	default:
	}
}

// check looks now, and does not wait long for a frozen mount.
func (w *watch) check() (answered bool, cause error) { return w.ask(0) }

// ask returns why the lease is lost, if it is.
func (w *watch) ask(patience time.Duration) (answered bool, cause error) {
	answer := make(chan error, 1)
	go func() {
		status, err := readPage(w.fd)
		if err != nil {
			answer <- fmt.Errorf("the mount has gone: %w", err)
		} else {
			answer <- w.judge(status)
		}
	}()
	// In two steps, so that time which we spent stopped is not held against the mount.
	for _, step := range []time.Duration{max(patience-answerTime/2, answerTime/2), answerTime / 2} {
		select {
		case cause := <-answer:
			return true, cause
		case <-time.After(step):
		}
	}
	if time.Now().Before(*w.expiry.Load()) {
		return false, nil
	}
	return false, errors.New("the mount has stopped answering")
}

func (w *watch) judge(status page) error {
	if state := status.get("state"); state != "joined" && state != "failing" || status.get("generation") != w.generation {
		return errors.New(cmp.Or(status.get("problem"), "the lockspace has failed"))
	}
	age, err := seconds(status, "last_renewal_seconds")
	w.expiry.Store(new(time.Now().Add(w.lifetime - age)))
	return err
}

// killTime is when holders get SIGKILL, given that the lease has been lost.
func (w *watch) killTime() time.Time {
	return time.Now().Add(min(0, time.Until(*w.expiry.Load())) + w.grace)
}
