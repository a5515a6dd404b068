package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

var fetchedLibraries = flag.String("libraries", "", "the `directory` that scripts/lock-libraries has filled")

// library is a program in testdata/libraries, where flock.sh says how they behave.
type library struct {
	name, command string
	lacks         []string
}

func (l library) start(t *testing.T, how, path, input string) *rig.Job {
	return rig.Start(t, `cd testdata/libraries; lib=$3; exec `+l.command+` "$1" "$2" < <(`+input+`)`, how, path, *fetchedLibraries)
}

// hold returns a job that unlocks on demand, and runs on.
func (l library) hold(t *testing.T, how, path string) (job *rig.Job, unlock func()) {
	cue := filepath.Join(rig.Dir(t), "cue")
	job = l.start(t, how, path, `until [ -e `+cue+` ]; do sleep 0.05; done; echo; exec sleep 600`).AwaitOutput("got")
	return job, func() { rig.Must(t, os.WriteFile(cue, nil, 0o644)) }
}

func (l library) check(t *testing.T, hosts []*rig.Host) {
	here, there := hosts[0].Path(".flock/"+l.name), hosts[1].Path(".flock/"+l.name)
	holder, unlock := l.hold(t, "wait", here)
	waiter := l.start(t, "wait", there, "echo")
	l.start(t, "try", there, "echo").Want(0, "busy")
	if began := time.Now(); !slices.Contains(l.lacks, "timeout") {
		l.start(t, "timeout", there, "echo").Want(0, "busy")
		wantEqual(t, "the timeout was waited out", time.Since(began) > 400*time.Millisecond, true)
	}
	wantEqual(t, "the waiter's output", waiter.Stdout(), "")
	unlock()
	waiter.Want(0, "got")
	wantEqual(t, "the first holder runs on", holder.Running(), true)
	l.start(t, "try", here, "echo").Want(0, "got")

	if !slices.Contains(l.lacks, "share") {
		l.hold(t, "share", here)
		l.start(t, "share", there, "echo").Want(0, "got")
		l.start(t, "try", there, "echo").Want(0, "busy")
	}
}

func checkLibraries(t *testing.T, hosts []*rig.Host, libraries ...library) {
	for _, l := range libraries {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			l.check(t, hosts)
		})
	}
}

func TestStandardLockLibraries(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "perl")
	rig.NeedProgram(t, "python3")
	checkLibraries(t, rig.Cluster(t, 2),
		library{name: "util-linux", command: "sh flock.sh"},
		library{name: "perl", command: "perl flock.pl"},
		library{name: "python-flock", command: python() + " locks.py flock"},
		library{name: "python-lockf", command: python() + " locks.py lockf"},
	)
}

func needLibraries(t *testing.T) {
	if *fetchedLibraries == "" {
		t.Skip("scripts/lock-libraries runs it")
	}
	t.Parallel()
}

func TestSlowLockLibraries(t *testing.T) {
	needLibraries(t)
	const python = `"$lib/conda/bin/python" locks.py `
	checkLibraries(t, rig.Cluster(t, 2),
		library{name: "filelock", command: python + "filelock", lacks: []string{"share"}},
		library{name: "portalocker", command: python + "portalocker"},
		library{name: "fasteners", command: python + "fasteners"},
		library{name: "php", command: `"$lib/conda/bin/php" flock.php`, lacks: []string{"timeout"}},
		library{name: "ruby", command: `"$lib/conda/bin/ruby" flock.rb`},
		library{name: "java", command: `java -cp "$lib/java" Lock`},
		library{name: "gofrs", command: `"$lib/go/gofrs"`},
	)
}

// proper-lockfile takes no lock. It makes a directory, keeps touching that, and breaks one that is old.
func TestSlowLockLibrariesThatGoByTimes(t *testing.T) {
	needLibraries(t)
	storage := rig.Storage(t, "--format", "native")
	hosts := rig.Mounts(t, storage, storage)
	l := library{name: "proper-lockfile", command: `env NODE_PATH="$lib/node_modules" node proper-lockfile.js`, lacks: []string{"share"}}
	l.check(t, hosts)

	holder, _ := l.hold(t, "wait", hosts[0].Path(".flock/long"))
	waiter := l.start(t, "wait", hosts[1].Path(".flock/long"), "echo")
	time.Sleep(7 * time.Second) // over twice the age at which it is broken
	wantEqual(t, "the waiter's output", waiter.Stdout(), "")
	wantEqual(t, "the holder's complaints", holder.Stderr(), "")
	holder.Signal(syscall.SIGKILL)
	waiter.Want(0, "got")
}

// The suites make directories, so they need the native format. Left out are the tests that
// lock a directory, write to a file that they have not locked, make a link, or use no file.
func TestSlowLockLibrariesOwnSuites(t *testing.T) {
	needLibraries(t)
	h := rig.Mount(t, rig.Storage(t, "--format", "native", "--resources", "2000"))
	for name, suite := range map[string]string{
		"gofrs": `TMPDIR=$2 exec "$1/go/gofrs.test" -test.v -test.skip '_dir$'`,
		"portalocker": `cd "$1/portalocker"; exec "$1/conda/bin/python" -m pytest -q -p no:cacheprovider --basetemp "$2/tmp" \
			--ignore-glob '*redis*' --ignore-glob '*combined*' --deselect portalocker_tests/test_lock_flags.py::test_exclusive \
			--deselect portalocker_tests/test_lock_flags.py::test_shared --deselect portalocker_tests/test_core_locking.py::test_simple \
			--deselect portalocker_tests/test_core_locking.py::test_truncate`,
		"proper-lockfile": `cd "$1/proper-lockfile"; LOCKS=$2/tmp exec ../node_modules/.bin/jest -i -t '^(?!.*symlink)'`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := h.Path(".flock/" + name)
			rig.Must(t, os.Mkdir(dir, 0o755))
			r := rig.Start(t, suite, *fetchedLibraries, dir).WaitUpTo(10 * time.Minute)
			t.Log(r.Stdout, r.Stderr)
			wantEqual(t, "the exit status", r.Status, 0)
		})
	}
}
