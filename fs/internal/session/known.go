package session

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// hangMemory is how long after one timeout the storage is taken to hang still.
// One cat is three requests, and should not wait T for each.
const hangMemory = 250 * time.Millisecond

// lastKnown is what a lockspace makes do with while its storage is in trouble,
// so that ls answers, and the lock or the read is what fails.
type lastKnown struct {
	times *tree.TimeTable // which go with the names

	mu     sync.Mutex
	dirs   map[string]*knownDir // by path
	hang   error
	hungAt time.Time
}

type knownDir struct {
	entries map[string]lease.Resource // by path
	listed  bool
}

// note remembers a timeout, and returns the error.
func (k *lastKnown) note(err error) error {
	if errors.Is(err, blockio.ErrTimeout) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.hang, k.hungAt = err, time.Now()
	}
	return err
}

// hanging returns the error of a read that has just timed out.
func (k *lastKnown) hanging() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.hungAt) > hangMemory {
		return nil
	}
	return k.hang
}

// dir needs mu.
func (k *lastKnown) dir(path string) *knownDir {
	if k.dirs[path] == nil {
		k.dirs[path] = &knownDir{entries: map[string]lease.Resource{}}
	}
	return k.dirs[path]
}

func (k *lastKnown) get(path string) (r lease.Resource, ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if dir, _ := tree.Split(path); k.dirs[dir] != nil {
		r, ok = k.dirs[dir].entries[path]
	}
	return r, ok
}

// set notes what a path stands for. With a zero r it has gone.
func (k *lastKnown) set(path string, r lease.Resource) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.setLocked(path, r)
}

func (k *lastKnown) setLocked(path string, r lease.Resource) {
	if below := k.dirs[path]; below != nil && !r.IsDir() {
		for child := range below.entries {
			k.setLocked(child, lease.Resource{})
		}
		delete(k.dirs, path)
	}
	dir, _ := tree.Split(path)
	if r != (lease.Resource{}) {
		k.dir(dir).entries[path] = r
	} else if k.times.Forget(path); k.dirs[dir] != nil {
		delete(k.dirs[dir].entries, path)
	}
}

func (k *lastKnown) list(dir string) ([]lease.Resource, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if d := k.dirs[dir]; d != nil && d.listed {
		return slices.Collect(maps.Values(d.entries)), true
	}
	return nil, false
}

// replace takes all that is in a directory.
func (k *lastKnown) replace(dir string, list []lease.Resource, naming tree.Naming) {
	listed := make(map[string]bool, len(list))
	for _, r := range list {
		listed[naming.Path(r.Name())] = true
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	d := k.dir(dir)
	for path := range d.entries {
		if !listed[path] {
			k.setLocked(path, lease.Resource{})
		}
	}
	for _, r := range list {
		if path := naming.Path(r.Name()); d.entries[path] != r {
			k.setLocked(path, r)
		}
	}
	d.listed = true
}

// fill takes the whole tree, and keeps what has been learnt while that was read.
func (k *lastKnown) fill(all []lease.Resource, naming tree.Naming) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.dir("").listed = true
	for _, r := range all {
		path := naming.Path(r.Name())
		if dir, _ := tree.Split(path); k.dir(dir).entries[path] == (lease.Resource{}) {
			k.dir(dir).entries[path] = r
		}
		if r.IsDir() {
			k.dir(path).listed = true
		}
	}
}
