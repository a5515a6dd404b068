package tree

// Permissions returns what chmod has given a LockFile or a LockDir, if anything.
func (t *TimeTable) Permissions(e Entry) (permissions uint32, set bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	permissions, set = t.permissions[e]
	return permissions, set
}

// Chmod sets them, for as long as the name lasts.
func (t *TimeTable) Chmod(e Entry, permissions uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.permissions == nil {
		t.permissions = map[Entry]uint32{}
	}
	t.permissions[e] = permissions
}
