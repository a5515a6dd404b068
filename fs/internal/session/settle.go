package session

import "math"

// removals is in no file's name. To settle it is to wait for all the names that are
// going with their leases, and with a name after it, for that one.
const removals = "/"

// releaseTable has the releases that have begun, by file name. With it a call never
// sees a lease held whose descriptor was closed before the call was made.
type releaseTable struct{ lists[chan struct{}] }

// begin makes settle wait, for any of the names, until the result is called.
func (t *releaseTable) begin(names ...string) (end func()) {
	done := make(chan struct{})
	for _, name := range names {
		t.push(name, done, math.MaxInt)
	}
	return func() {
		for _, name := range names {
			t.remove(name, done)
		}
		close(done)
	}
}

func (t *releaseTable) settle(name string) {
	for _, done := range t.of(name) {
		<-done
	}
}
