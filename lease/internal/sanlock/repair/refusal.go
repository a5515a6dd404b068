package repair

import "fmt"

// refusal says why a repair is not safe now, and what to do about that.
type refusal string

func (r refusal) Error() string { return string(r) }

const errChanged = refusal("it changed during the repair; run check again")

const (
	stepsNewer = "it may come from a newer leasefs or sanlock, and is never written; check it with that"
	stepsShort = "the storage is cut short; check that all of it is attached. If the rest is lost, " + stepsAnew
	stepsAnew  = "unmount on every host, and make a new lockspace with leasefs init --force; its tokens start again from 1"
)

const stepsTwins = "if they are disks of one resource, check each by itself; otherwise remove one while nobody holds either"

func sameName(other place) string {
	return fmt.Sprintf("%s at offset %d has the same name", other.Path, other.offset)
}
