package job

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/page"
	"github.com/leasefs/leasefs/fs"
	"golang.org/x/sys/unix"
)

// LeastWait lets even the shortest limit see a ballot through, so that a free
// lease is not reported as held.
const LeastWait = time.Second

// ErrHeld is returned when the lease could not be had in time.
var ErrHeld = errors.New("the lease is held")

// lockedFile is an open resource whose lease has been granted.
type lockedFile struct {
	fd      int
	note    int    // see openNote
	token   string // empty if it is shared
	granted time.Time
	watch   *watch
}

// acquire leaves its call waiting when the time is up.
func acquire(o Options) (*lockedFile, error) {
	type result struct {
		*lockedFile
		err error
	}
	done, waiting := make(chan result, 1), make(chan struct{}, 1)
	go func() {
		f, err := take(o, waiting)
		done <- result{f, err}
	}()
	var limit <-chan time.Time
	began := time.Now()
	if o.Wait != nil && *o.Wait > 0 {
		limit = time.After(max(*o.Wait, LeastWait))
	}
	for {
		select {
		case r := <-done:
			return r.lockedFile, r.err
		case <-waiting:
			if limit != nil {
				limit = time.After(*o.Wait - time.Since(began))
			}
		case <-limit:
			return nil, fmt.Errorf("%q: %w; gave up after %v", o.File, ErrHeld, *o.Wait)
		}
	}
}

func take(o Options, waiting chan<- struct{}) (*lockedFile, error) {
	f := &lockedFile{}
	r, err := findResource(o.File)
	if err != nil {
		return nil, explainBare(o.File, err)
	}
	defer unix.Close(r.dir)
	// A resource that is deleted meanwhile is made again, as for a waiting open.
	for err = unix.ESTALE; err == unix.ESTALE; {
		if f.fd, err = r.open(unix.O_CREAT); err != nil {
			break
		}
		_ = fs.SetCommand(f.fd, filepath.Base(o.Command[0])) // only for show
		if err = lock(f.fd, o, waiting); err != nil {
			unix.Close(f.fd)
		}
	}
	f.granted = time.Now()
	status, statusErr := page.Read(r.status)
	if err != nil {
		return nil, explain(o.File, err, status.Get("problem"), f.fd >= 0)
	}
	// Locking again fails if the lease has been lost, so the status is of its generation.
	if err = errors.Join(statusErr, flock(f.fd, mode(o)|unix.LOCK_NB)); err == nil {
		f.watch, err = newWatch(r.status, status)
	}
	if f.note = r.openNote(); err == nil && mode(o) == unix.LOCK_EX {
		f.token, err = readToken(f.fd)
	}
	if err != nil {
		unix.Close(f.fd)
		return nil, fmt.Errorf("%w on %q before the command began: %v", ErrLost, o.File, err)
	}
	return f, nil
}

func mode(o Options) int {
	if o.Shared || o.Terms.Slots != 0 {
		return unix.LOCK_SH
	}
	return unix.LOCK_EX
}

func flock(fd, how int) error {
	for {
		if err := unix.Flock(fd, how); err != unix.EINTR {
			return err
		}
	}
}

func lock(fd int, o Options, waiting chan<- struct{}) (err error) {
	if t := o.Terms; t.Note != "" || t.Slots != 0 || t.OncePer != 0 {
		if err := fs.SetTerms(fd, t); err != nil {
			return err
		}
	}
	if err = tryThenWait(fd, o, waiting); err == unix.EINVAL || err == unix.EALREADY {
		return cmp.Or(fs.WhyRefused(fd), err)
	}
	return err
}

func tryThenWait(fd int, o Options, waiting chan<- struct{}) error {
	if err := flock(fd, mode(o)|unix.LOCK_NB); err != unix.EAGAIN {
		return err
	}
	if o.Wait != nil && *o.Wait == 0 {
		if o.Progress == nil {
			return ErrHeld
		}
		text, _ := page.Read(fd) // it only adds to the message
		return fmt.Errorf("%w by %s", ErrHeld, DescribeHolders(text))
	}
	select {
	case waiting <- struct{}{}:
	default:
	}
	if o.Progress != nil {
		defer reportHolders(fd, o)()
	}
	return flock(fd, mode(o))
}

// readToken reads through the holding descriptor: by name, it could get a later holder's.
func readToken(fd int) (string, error) {
	text, err := page.Read(fd)
	if err != nil {
		return "", fmt.Errorf("reading its token: %w", err)
	}
	if text.Get("token") == "" {
		return "", errors.New("it has no token any more")
	}
	return text.Get("token"), nil
}

// explainBare is for an error that may have been explained already.
func explainBare(file string, err error) error {
	if _, bare := err.(unix.Errno); bare {
		return explain(file, err, "", false)
	}
	return err
}

func explain(file string, err error, problem string, locking bool) error {
	hint := ""
	switch {
	case err == unix.ENOLCK && problem != "":
		hint = ": " + problem
	case err == unix.ENOLCK:
		hint = "; the mount's log has the cause"
	case err == unix.EROFS:
		hint = "; this mount only browses the lockspace"
	case err == unix.EACCES, err == unix.EPERM && locking:
		hint = "; taking a lease needs write permission, which mount --group gives"
	case err == unix.ENOTCONN, err == unix.ECONNABORTED:
		hint = "; the daemon has died, so mount it again"
	}
	return fmt.Errorf("%q: %w%s", file, err, hint)
}

// holderPoll is how often a waiter that someone watches looks who is ahead.
const holderPoll = time.Second

// reportHolders says who is being waited for, and again when that changes.
func reportHolders(fd int, o Options) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for last := ""; ; {
			text, err := page.Read(fd)
			if now := DescribeHolders(text); err == nil && now != last && text.Get("holder")+text.Get("pin") != "" {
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

// DescribeHolders says who is in the way, by a resource's text.
func DescribeHolders(p page.Page) string {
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
	for _, line := range p.All("pin") {
		if fields := strings.SplitN(line, " ", 3); len(fields) == 3 {
			holders = append(holders, fmt.Sprintf("%s (pinned since %s)", fields[2], fields[1]))
		}
	}
	if len(holders) == 0 {
		return "another holder, or a waiter that came earlier"
	}
	text := strings.Join(holders, "; ")
	if note := cmp.Or(p.Get("note"), p.Get("pin_note")); note != "" {
		text += ": " + note
	}
	return text
}
