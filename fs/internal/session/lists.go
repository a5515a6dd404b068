package session

import (
	"slices"
	"sync"
)

// lists has a list for each file name. The zero value is empty.
type lists[V comparable] struct {
	mu     sync.Mutex
	byName map[string][]V
}

// push adds an item unless the list has as many as the limit, and reports whether it did.
func (l *lists[V]) push(name string, item V, limit int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.byName[name]) >= limit {
		return false
	} else if l.byName == nil {
		l.byName = map[string][]V{}
	}
	l.byName[name] = append(l.byName[name], item)
	return true
}

func (l *lists[V]) remove(name string, item V) {
	l.mu.Lock()
	defer l.mu.Unlock()
	unlist(l.byName, name, item)
}

func (l *lists[V]) of(name string) []V {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.byName[name])
}

func (l *lists[V]) count() (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, list := range l.byName {
		n += len(list)
	}
	return n
}

// unlist takes an item off a key's list, and the key out once that is empty.
func unlist[K, V comparable](lists map[K][]V, key K, item V) {
	if lists[key] = slices.DeleteFunc(lists[key], func(v V) bool { return v == item }); len(lists[key]) == 0 {
		delete(lists, key)
	}
}
