package job

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/page"
	"github.com/leasefs/leasefs/fs"
)

const (
	statusPoll = time.Second
	// answerTime is how long a mount that is not frozen may take over .status.
	answerTime = time.Second
	// lastPoll stands for both when the lease is about to run out. Twice that is how
	// late a frozen mount is noticed, so a short W/2 shortens it.
	lastPoll = 200 * time.Millisecond
)

// watch follows the lockspace's .status. Stopping a job is the daemon's and the
// guard's task; this names the cause, and stands in when both have died.
type watch struct {
	file       *os.File
	generation string
	grace      time.Duration // W/2
	expiry     atomic.Pointer[time.Time]
	hurried    chan struct{}
	lost       chan error
}

// newWatch takes over the descriptor from which the status was read.
func newWatch(fd int, status page.Page) (*watch, error) {
	fence, err := seconds(status, "fence_timeout")
	w := &watch{
		file: os.NewFile(uintptr(fd), ".status"), generation: status.Get("generation"), grace: fence / 2,
		hurried: make(chan struct{}, 1), lost: make(chan error, 1),
	}
	if err := cmp.Or(err, w.look()); err != nil {
		return nil, err
	}
	go w.follow()
	return w, nil
}

func seconds(p page.Page, label string) (time.Duration, error) {
	n, err := strconv.ParseFloat(p.Get(label), 64)
	if err != nil {
		return 0, fmt.Errorf(".status has no number for %s", label)
	}
	return time.Duration(n * float64(time.Second)), nil
}

func (w *watch) follow() {
	for {
		pause, patience := statusPoll, answerTime
		if time.Until(*w.expiry.Load()) < pause+patience {
			pause = min(lastPoll, w.grace/4)
			patience = pause
		}
		select {
		case <-time.After(pause):
		case <-w.hurried:
		}
		if _, cause := w.ask(time.Until(*w.expiry.Load()), patience); cause != nil {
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

// ask returns why the lease is lost, if it is. It waits for the longer of the two times.
func (w *watch) ask(left, patience time.Duration) (answered bool, cause error) {
	answer := make(chan error, 1)
	go func() { answer <- w.look() }()
	// In two steps, so that time which we spent stopped is not held against the mount.
	for _, step := range []time.Duration{max(left, patience) - patience/2, patience / 2} {
		select {
		case cause := <-answer:
			return true, cause
		case <-time.After(step):
		}
	}
	if time.Now().Before(*w.expiry.Load()) {
		return false, nil
	}
	return false, errNoAnswer
}

// look reads the status, and notes when the lease runs out.
func (w *watch) look() error {
	asked := time.Now() // before the answer, so the expiry errs early
	status, err := page.Read(int(w.file.Fd()))
	if err != nil {
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	if state := status.Get("state"); state != "joined" && state != "failing" || status.Get("generation") != w.generation {
		return errors.New(cmp.Or(status.Get("problem"), "the lockspace has failed"))
	}
	roundedDown, err := seconds(status, "fencing_in_seconds")
	details, _ := fs.DetailsOf(w.file) // without them it is up to a second early
	w.expiry.Store(new(asked.Add(max(roundedDown, details.FencingIn))))
	return err
}

// killTime is when holders get SIGKILL, given that the lease has been lost.
func (w *watch) killTime() time.Time {
	return time.Now().Add(min(0, time.Until(*w.expiry.Load())) + w.grace)
}

// errNoAnswer is in the watch's errors that the daemon did not report itself.
var errNoAnswer = errors.New("the mount has stopped answering")
