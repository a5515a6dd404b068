package e2e

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/cli"
	"github.com/leasefs/leasefs/cmd/internal/manual"
	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestManPagesAndCompletions(t *testing.T) {
	root := debian(t)
	t.Parallel()
	share := rig.Dir(t)
	rig.Must(t, manual.Write(share, time.Unix(1e9, 0)))

	rig.Start(t, useDebian+`"$debian/usr/bin/mandoc" -Tlint -Wwarning "$1"/man/*/*`, root, share).Want(0)
	for _, command := range cli.App().VisibleCommands() {
		words := []string{"leasefs-" + command.Name + " - "}
		for _, f := range command.VisibleFlags() {
			words = append(words, "-"+f.Names()[0])
		}
		page := filepath.Join(share, "man/man1/leasefs-"+command.Name+".1")
		rig.Start(t, useDebian+`"$debian/usr/bin/mandoc" -Tascii "$1" | sed 's/.\x08//g'`, root, page).Want(0, words...)
	}
	helper := rig.Read(filepath.Join(share, "man/man8/mount.fuse.leasefs.8"))
	wantEqual(t, "uuid= is an option, and create= is not", strings.Contains(helper, "uuid=UUID") && !strings.Contains(helper, "create="), true)

	// Each line is typed, with a tab for each |, to shells where leasefs prints its arguments.
	lines := [][2]string{
		{"umo|--fo|uni|", "umount --force unique"},
		{"mount --log-level de|--log-format=j|--group roo|", "mount --log-level debug --log-format=json --group root"},
		{"direct read_l|", "direct read_leader"},
		{"run -w 5 --nonb|uni|sha256su|uni|", "run -w 5 --nonblock unique sha256sum unique"},
		{"run uni|sha256su|uni|", "run unique sha256sum unique"},
	}
	for shell, setup := range map[string]string{
		`bash --rcfile rc`: `. "$share/bash-completion/completions/leasefs"`,
		`"$debian/bin/zsh" -d`: `module_path=($debian/usr/lib/*/zsh/*(/)); fpath=($share/zsh/site-functions $debian/usr/share/zsh/functions/**/*(/)); ` +
			`autoload compinit; compinit -uD`,
	} {
		tty := rig.NewTerminal(t)
		rig.Start(t, useDebian+`export debian share=$1 HOME=$2 ZDOTDIR=$2 TERM=dumb; cd; touch unique
			printf '%s\n' "$4" 'leasefs() { echo "<$*>"; }; PS1="ready> "' >rc; ln rc .zshrc
			exec <"$3" >"$3" 2>&1; exec `+shell, root, share, rig.Dir(t), tty.Path, setup)
		for _, line := range lines {
			tty.Await("ready> ")
			tty.Type("leasefs " + strings.ReplaceAll(line[0], "|", "\t") + "\n").Await("<" + line[1] + ">")
		}
	}
}
