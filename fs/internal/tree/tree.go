// Package tree says what a mount's files are: their kinds, how their names are
// spelt, and their times.
package tree

import "syscall"

// Kind is what a file or directory stands for.
type Kind int

const (
	RootDir   Kind = iota
	SpaceDir       // LOCKSPACE
	Resource       // LOCKSPACE/NAME
	Status         // LOCKSPACE/.status
	HostsDir       // LOCKSPACE/.hosts
	Host           // LOCKSPACE/.hosts/ID
	ValuesDir      // LOCKSPACE/.lvb
	Value          // LOCKSPACE/.lvb/NAME
)

// Mode returns the type and permissions.
func (k Kind) Mode() uint32 {
	switch k {
	case RootDir, SpaceDir:
		return syscall.S_IFDIR | 0o755
	case HostsDir, ValuesDir:
		return syscall.S_IFDIR | 0o555
	case Resource, Value:
		return syscall.S_IFREG | 0o644
	}
	return syscall.S_IFREG | 0o444
}

// Entry is a file or directory of some lockspace.
type Entry struct {
	Kind Kind
	Name string
}

// Fixed are in every lockspace's directory, beside its resources.
var Fixed = [...]Entry{{HostsDir, ".hosts"}, {ValuesDir, ".lvb"}, {Status, ".status"}}

// Child returns what a name stands for in a directory of a lockspace, if it exists.
func (k Kind) Child(name string) Entry {
	switch k {
	case HostsDir:
		return Entry{Host, name}
	case ValuesDir:
		return Entry{Value, name}
	}
	for _, e := range Fixed {
		if e.Name == name {
			return e
		}
	}
	return Entry{Resource, name}
}
