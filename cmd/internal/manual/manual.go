// Package manual makes the man pages and the shell completions from the
// definitions of the commands, so that they cannot fall behind.
package manual

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	leasefs "github.com/leasefs/leasefs/cmd/internal/cli"
)

// Write puts the files under dir, laid out as in /usr/share. The date goes on the pages.
func Write(dir string, date time.Time) error {
	app := leasefs.App()
	files, err := pages(app, date)
	files["bash-completion/completions/leasefs"] = bashCompletion(app)
	files["zsh/site-functions/_leasefs"] = zshCompletion(app)
	for name, text := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
	}
	return err
}
