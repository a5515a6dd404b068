package lease

import (
	"context"

	"github.com/leasefs/leasefs/lease/internal/format"
)

// PathFor returns the file in the storage's directory that a new lockspace would
// get. The error is os.ErrExist if anything on the storage bears that lockspace's
// name, and the path is then still set. It is os.ErrPermission unless there is
// exactly one directory: hosts must all race for the same file.
func (s *Storage) PathFor(name string) (string, error) { return s.found.PathFor(name) }

// Create makes a lockspace at [Storage.PathFor], and joins it at once. Of hosts
// that race, one succeeds and the others get os.ErrExist.
func (s *Storage) Create(ctx context.Context, name string, f FormatOptions, j JoinOptions) (*Lockspace, *Host, error) {
	ls, joined, err := s.found.Create(ctx, name, format.FormatOptions(f), format.JoinOptions(j))
	if err != nil {
		return nil, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lockspace(ls), &Host{joined, joined.Grants()}, nil
}

// CheckRemove returns an error that RemoveLockspace would give now, without joining.
func (ls *Lockspace) CheckRemove() error { return ls.format.CheckRemove() }

// RemoveLockspace removes the file of a lockspace that has no resources, and so no
// holders, from its directory. Hosts that are joined, this one too, can take no
// lease there any more and should leave. It waits for the index as Create does.
func (h *Host) RemoveLockspace(ctx context.Context) error { return h.format.RemoveLockspace(ctx) }
