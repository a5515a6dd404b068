package files

import (
	"errors"
	"os/exec"
	"testing"
)

func TestANamedFileStandsWhileItIsInItsDirectoryAndAloneAtItsPath(t *testing.T) {
	for _, tc := range []struct{ named, script, at string }{
		{"d/f", "true", "d/f"},
		{"d/f", "mv d/f d/g", "d/g"},
		{"d/f", "mv d/f d/g; ln -s g d/f", "d/f"},
		{"d/f", "mv d/f d/g; touch d/f", ""},
		{"d/f", "ln d/f d/g; rm d/f; touch d/f", ""},
		{"d/f", "mv d/f d/.nfs0001", ""},
		{"d/f", "mv d/f g; ln -s ../g d/g", ""},
		{"d/f", "mv d e", ""},
		{"d/f", "rm d/f", ""},
		{"link", "mv d/f d/g", "d/g"},
		{"link", "mv d/f d/g; touch d/f", ""},
		{"link", "rm link; touch link", ""},
		{"link", "mv d/f g", ""},
	} {
		dir := t.TempDir() + "/"
		run := func(script string) { must(t, exec.Command("sh", "-ec", `cd "$0"; `+script, dir).Run()) }
		run("mkdir d; touch d/f d/other; ln -s d/f link")
		s, f := host(t, dir+tc.named)
		run(tc.script)
		for range 2 { // the second time it knows the new name
			err := f.Check(patience)
			if tc.at == "" && !errors.Is(err, ErrRemoved) || tc.at != "" && (err != nil || f.Path() != dir+tc.at) {
				t.Errorf("%s, %q: got %v, at %s", tc.named, tc.script, err, f.Path())
			}
			if files := s.List().Files; (len(files) == 1 && files[0] == f) != (tc.at != "") {
				t.Errorf("%s, %q: listed %v", tc.named, tc.script, files)
			}
		}
		if tc.at == "d/g" {
			run("touch d/f")
			if err := f.Check(patience); !errors.Is(err, ErrRemoved) {
				t.Errorf("%s, %q, and then a new file: got %v", tc.named, tc.script, err)
			}
		}
	}
}
