package session

import (
	"slices"
	"sync"
)

// removals is in no file's name. To settle it is to wait for all the names that are
// going with their leases, and with a name after it, for that one.
const removals = "/"

// releaseTable has the releases that have begun, by file name. With it a call never
// sees a lease held whose descriptor was closed before the call was made.
type releaseTable struct {
	mu    sync.Mutex
	byKey map[string][]chan struct{}
}

// begin makes settle wait, for any of the keys, until the result is called.
func (t *releaseTable) begin(keys ...string) (end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[string][]chan struct{}{}
	}
	done := make(chan struct{})
	for _, key := range keys {
		t.byKey[key] = append(t.byKey[key], done)
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, key := range keys {
			unlist(t.byKey, key, done)
		}
		close(done)
	}
}

func (t *releaseTable) settle(key string) {
	t.mu.Lock()
	begun := slices.Clone(t.byKey[key])
	t.mu.Unlock()
	for _, done := range begun {
		<-done
	}
}

// unlist takes an item off a key's list, and the key out once that is empty.
func unlist[K, V comparable](lists map[K][]V, key K, item V) {
	if lists[key] = slices.DeleteFunc(lists[key], func(v V) bool { return v == item }); len(lists[key]) == 0 {
		delete(lists, key)
	}
}
