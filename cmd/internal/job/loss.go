package job

import (
	"errors"

	"github.com/leasefs/leasefs/fs"
)

// loss is why a job no longer has its lease.
type loss struct {
	cause  string // one word, as [fs.StopCause] has them
	detail string
}

var details = map[string]string{
	"crash":   "the mount's daemon has died or is frozen",
	"storage": "the lockspace has failed",
	"request": "leasefs request has asked for it",
	"unmount": "leasefs is being unmounted",
}

// errNoAnswer is in the watch's errors that the daemon did not report itself.
var errNoAnswer = errors.New("the mount has stopped answering")

// lose takes what the watch has found, if anything. It notes the first loss, and
// starts OnLost.
func (r *run) lose(found error) {
	// Whoever stops the holders knows best, and leaves word on them first.
	cause := fs.StopCause(r.backstop)
	switch {
	case r.loss != nil, cause == "" && found == nil:
		return
	case cause == "" && errors.Is(found, errNoAnswer):
		cause = "crash"
	case cause == "":
		cause = "storage"
	}
	if r.loss = (&loss{cause, details[cause]}); cause == "storage" && found != nil {
		r.loss.detail = found.Error()
	}
	r.hookDone = startHook(r.OnLost, []string{r.File, cause}, r.environment(), r.watch.killTime())
}
