// Package lists keeps a list for each key of a map.
package lists

import "slices"

// Remove takes an item off a key's list, and the key out once that is empty.
func Remove[K, V comparable](lists map[K][]V, key K, item V) {
	if lists[key] = slices.DeleteFunc(lists[key], func(v V) bool { return v == item }); len(lists[key]) == 0 {
		delete(lists, key)
	}
}
