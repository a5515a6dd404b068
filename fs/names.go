package fs

import "github.com/leasefs/leasefs/fs/internal/tree"

// FileName returns the name under which a mount shows a lockspace, or a resource of one
// without directories. What cannot be a file's name is percent-escaped.
func FileName(name string) string { return tree.FileName(name) }
