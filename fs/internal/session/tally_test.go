package session

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestExclusiveCreateThatLosesIsNoFailure(t *testing.T) {
	r := joinedRig(t)
	counted := func() string {
		return strings.Join(regexp.MustCompile(`cause="\w+"} [1-9]\d*`).FindAllString(string(r.all.Metrics()), -1), ", ")
	}
	_, _, err := r.space.OpenNew(t.Context(), self, Description{Name: "db", Flags: os.O_WRONLY | os.O_EXCL}, false)
	r.is("creating", err, ErrExists)
	same(r, "failures", counted(), "")

	r.take(Exclusive)
	same(r, "an open is refused", IsHeld(r.tryOpen()), true)
	same(r, "failures after that", counted(), `cause="held"} 1`)
}
