package lease

import (
	"context"
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/format"
)

var errNoDirectories = needsNative("directories")

func needsNative(what string) error {
	return fmt.Errorf("%w: sanlock's format has no %s; leasefs convert gives the native one", ErrUnsupported, what)
}

// List returns what is in one directory; the top one is "". It does not check that there is one.
func (ls *Lockspace) List(dir string) ([]Resource, error) {
	if tree, ok := ls.format.(format.Tree); ok {
		return resources(tree.List(dir))
	} else if dir != "" {
		return nil, errNoDirectories
	}
	return ls.Resources()
}

// Mkdir makes a directory in one that exists. If the name is taken the error is os.ErrExist.
// It needs [Info].Directories.
func (h *Host) Mkdir(ctx context.Context, name string) (Resource, error) {
	tree, ok := h.format.(format.TreeHost)
	if !ok {
		return Resource{}, errNoDirectories
	}
	r, err := tree.Mkdir(ctx, name)
	return Resource{r}, err
}

// Rmdir removes a directory, or returns [ErrNotEmpty].
func (h *Host) Rmdir(ctx context.Context, name string) error {
	if tree, ok := h.format.(format.TreeHost); ok {
		return tree.Rmdir(ctx, name)
	}
	return errNoDirectories
}
