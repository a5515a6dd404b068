package daemon

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
)

// PIDFile is written early, so that a bad path fails early, and named late, so
// that a mount that fails does not replace the file of one that runs.
type PIDFile struct {
	path, at string
}

// PreparePIDFile writes the file under a temporary name. With no path there is
// nothing to do, now or later.
func PreparePIDFile(path string) (*PIDFile, error) {
	if path == "" {
		return &PIDFile{}, nil
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Lstat(abs); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("the PID file %s exists, and is not a regular file", path)
	}
	file, err := os.CreateTemp(filepath.Dir(abs), "."+filepath.Base(abs)+".*")
	if err != nil {
		return nil, fmt.Errorf("the PID file %s: %w", path, err)
	}
	p := &PIDFile{abs, file.Name()}
	_, err = fmt.Fprintln(file, os.Getpid())
	if err := cmp.Or(err, file.Chmod(0o644), file.Close()); err != nil {
		p.Remove()
		return nil, fmt.Errorf("the PID file %s: %w", path, err)
	}
	return p, nil
}

// Publish gives the file its name.
func (p *PIDFile) Publish() error {
	if p.path == "" {
		return nil
	}
	err := os.Rename(p.at, p.path)
	if err == nil {
		p.at = p.path
	}
	return err
}

// Remove removes the file, unless a later daemon has replaced it.
func (p *PIDFile) Remove() {
	if text, err := os.ReadFile(p.at); p.at != p.path || err == nil && string(text) == fmt.Sprintln(os.Getpid()) {
		_ = os.Remove(p.at) // there is nobody left to tell
	}
}
