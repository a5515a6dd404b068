package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"github.com/leasefs/leasefs/cmd/internal/status"
)

// A name and a note that would break a table, JSON or a terminal, and how they are shown.
const (
	oddName, shownName = "a\"b\\\xff", `a"b\x5c\xff`
	oddNote, shownNote = "x\"\n\x1b[31m\x9b\xff\u202e", `x"\x0a\x1b[31m\x9b\xff\xe2\x80\xae`
)

func wantPlain(t *testing.T, what, text string) {
	t.Helper()
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
		t.Errorf("%s is not plain text: %q", what, text)
	}
}

func statusOf(t *testing.T, args ...string) (l status.Lockspace, text string) {
	t.Helper()
	text = rig.Leasefs(t, append([]string{"status", "--json"}, args...)...).Want(0).Stdout
	wantPlain(t, "the JSON", text)
	var r status.Report
	rig.Must(t, json.Unmarshal([]byte(text), &r))
	return r.Lockspaces[0], text
}

func TestStatus(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	storage := rig.Storage(t)
	a, b := rig.StartMountBy(t, elsewhere, storage, "--host-id", "1", "--host-name", "web1"), rig.StartMount(t, storage, "--host-id", "2", "--host-name", "web2")
	a.Ready()
	b.Ready()
	// The taker exits, and its child has the descriptor.
	job := rig.Start(t, `exec 9>"$1"; printf %s "$2" >&9; bash -c 'echo "child $$"; exec sleep 600' & exec 9>&-; wait`, a.Path(oddName), oddNote).AwaitOutput("\n")
	var child int
	_, err := fmt.Sscanf(job.Stdout(), "child %d", &child)
	rig.Must(t, err)
	waiter := rig.Start(t, `exec 9>"$1" && exec sleep 600`, b.Path(oddName))
	var l status.Lockspace
	var text string
	rig.Eventually(t, "the status has the waiter and a renewal", func() bool {
		b.Await(oddName, "waiter", "2 1 live web2")
		l, text = statusOf(t, a.Mountpoint)
		remote, _ := statusOf(t, b.Mountpoint)
		return len(l.Mount.Renewals) > 0 && remote.Resources[0].Holders[0].Held != nil && l.Resources[0].Holders[0].Held != nil
	})
	r := l.Resources[0]
	holder := r.Holders[0]
	wantEqual(t, "the resource", fmt.Sprintln(r.Name, r.State, holder.Identity, holder.Local, holder.Notes, r.Waiters),
		fmt.Sprintln(shownName, "exclusive {1 1 web1 live} true", []string{shownNote}, "[{2 1 web2 live}]"))
	wantEqual(t, "who took it, and who has it", fmt.Sprint(holder.Takers, holder.Processes), fmt.Sprintf("[{%d bash}] [{%d sleep}]", job.PID, child))
	manual := rig.Read("../../../docs/operations.md")
	for _, key := range regexp.MustCompile(`"(\w+)":`).FindAllStringSubmatch(text, -1) {
		wantEqual(t, "the manual has "+key[1], strings.Contains(manual, "`"+key[1]+"`"), true)
	}

	l, _ = statusOf(t, b.Path(oddName))
	holder = l.Resources[0].Holders[0]
	wantEqual(t, "another host's processes are unknown, and its time is not", holder.Processes == nil && !holder.Local && holder.Held != nil, true)
	wantEqual(t, "the local waiters", slices.Equal(l.Resources[0].LocalWaiters, []status.Process{{PID: waiter.PID, Command: "bash"}}), true)
	table := rig.Leasefs(t, "status", a.Path("")).Want(0, "this mount: joined, host 1", "renewals", shownName+"  exclusive  web1 (1)", fmt.Sprintf("sleep[%d]", child), shownNote).Stdout
	wantPlain(t, "the table", table)
	rig.Leasefs(t, "status", a.Path("missing")).Want(64, "no such file")

	rig.NeedProgram(t, "script")
	onTerminal := `TERM=xterm NO_COLOR=$2 script -qec "$LEASEFS status $1" /dev/null </dev/null`
	rig.Start(t, onTerminal, a.Mountpoint, "").Want(0, "\x1b[32mexclusive\x1b[0m")
	wantEqual(t, "escapes with NO_COLOR", strings.Contains(rig.Start(t, onTerminal, a.Mountpoint, "1").Want(0, "exclusive").Stdout, "\x1b"), false)

	l, _ = statusOf(t, "--wait", "1m", storage)
	wantEqual(t, "bare storage", fmt.Sprintln(l.Mount, l.Hosts[0].State, l.Resources[0].Name, l.Resources[0].Holders[0].Notes), fmt.Sprintln("<nil> live", shownName, []string{shownNote}))

	watch := rig.Leasefs(t, "status", "--watch", b.Mountpoint).AwaitOutput("web1 (1)")
	a.Signal(syscall.SIGKILL)
	a.Wait()
	rig.Leasefs(t, "status", a.Mountpoint).Want(74, "has died")
	l, _ = statusOf(t, "--wait", "0", storage)
	wantEqual(t, "a host that was not watched", l.Hosts[0].State, "unknown")
	watch.AwaitOutput("within ").AwaitOutput("dead").AwaitOutput("exclusive  web2 (2)")
	b.AwaitLog(`msg="a host is dead, and its leases can be taken" lockspace=jobs host_id=1 host_name=web1`)
	wantEqual(t, "errors logged for contention", strings.Contains(b.Stderr(), "level=ERROR"), false)
}
