package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"golang.org/x/sys/unix"
)

// console is a root shell on a machine of its own.
type console struct {
	*rig.Job
	keys  *os.File
	typed int
}

// boot starts a machine that has the device as /dev/mapper/shared, and the shortest timeouts.
func boot(t *testing.T, name, device string) *console {
	t.Helper()
	var node unix.Stat_t
	rig.Must(t, unix.Stat(device, &node))
	fifo := filepath.Join(rig.Dir(t), "keys")
	rig.Must(t, unix.Mkfifo(fifo, 0o600))
	keys, err := os.OpenFile(fifo, os.O_RDWR, 0)
	rig.Must(t, err)
	t.Cleanup(func() { keys.Close() })
	return &console{keys: keys, Job: rig.OnMachine(t, `install_leasefs; mknod /dev/mapper/shared b $3
		leasefs() {
			case $1 in
			init) command leasefs "$@" --io-timeout 1 ;;
			mount) command leasefs "$@" --fence-timeout 2 --log-file log ;;
			*) command leasefs "$@" ;;
			esac
		}
		export -f leasefs
		unshare --uts bash -ec 'echo "$0" >/proc/sys/kernel/hostname; exec bash -e' "$1" <"$2"`,
		name, fifo, fmt.Sprint(unix.Major(node.Rdev), unix.Minor(node.Rdev)))}
}

// enter runs commands that must succeed, and returns what was printed meanwhile.
func (c *console) enter(commands string) string {
	c.typed++
	before, prompt := len(c.Stdout()), fmt.Sprintf("[%d]\n", c.typed)
	fmt.Fprintf(c.keys, "%s\necho '[%d]'\n", commands, c.typed)
	return c.AwaitOutput(prompt).Stdout()[before:]
}

// TestGettingStarted runs every block of the page, on the hosts that its first line names.
func TestGettingStarted(t *testing.T) {
	t.Parallel()
	disk := rig.Blank(t, 64*mib)
	device1 := rig.Loop(t, disk, 512)
	host1, host2 := boot(t, "host1", device1), boot(t, "host2", rig.Loop(t, disk, 512))

	page := blocks(t, "docs/getting-started.md", "sh")
	// next takes the next block, which must be for those hosts and have the command.
	next := func(hosts, command string) (block string) {
		t.Helper()
		if len(page) == 0 || !strings.HasPrefix(page[0], "# "+hosts+"\n") || !strings.Contains(page[0], command) {
			t.Fatalf("want a block with %q on %s, and the page goes on with %q", command, hosts, page)
		}
		block, page = page[0], page[1:]
		return block
	}
	onBoth := func(block string) string { return host1.enter(block) + host2.enter(block) }
	repeat := func(c *console, block, pattern string) {
		t.Helper()
		rig.Eventually(t, block+"prints "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(c.enter(block)) })
	}

	host1.enter(next("host1", "init"))
	onBoth(next("both", "mount"))

	wantEqual(t, "hosts that locked", strings.Count(onBoth(next("both", "flock")), "locked\n"), 2)
	host1.enter(next("host1", "flock"))
	host1.AwaitOutput("holding\n")
	repeat(host2, next("host2", "flock -n"), `^refused\n(?s:.*\n\d+ +host[12]-\w+ +1 +live ){2}`)
	wantEqual(t, "the storage is unsafe", strings.Contains(host2.Stdout(), "UNSAFE"), false)

	service := next("both", "run")
	host1.enter(service)
	host1.AwaitOutput("leading with token ")
	host2.enter(service)
	repeat(host2, next("host2", "grep"), `^state exclusive\nholder \d+ 1 live host1-\w+\nwaiter \d+ 1 live host2-`)
	wantEqual(t, "two leaders", strings.Contains(host2.Stdout(), "leading"), false)

	host1.Signal(syscall.SIGKILL) // and with it every process of that machine
	host1.Wait()
	status := next("host2", "status")
	host2.AwaitOutput("leading with token ")
	leading := regexp.MustCompile(`leading with token .*\n`)
	wantTokensRise(t, leading.FindString(host1.Stdout())+leading.FindString(host2.Stdout()), "leading with token $\nleading with token $\n")
	repeat(host2, status, `host1-\w+ +1 +dead (?s:.*)\nleader +exclusive +host2-`)

	host1 = boot(t, "host1", device1)
	host1.enter("mkdir /mnt/leases") // a real machine would have kept it
	host1.enter(next("host1", "mount"))
	repeat(host2, "sleep 0.2; grep -h ^state /mnt/leases/jobs/.hosts/*; echo .", `^state live\nstate live\n\.`)
	onBoth(next("both", "umount"))
	wantEqual(t, "blocks that were not run", len(page), 0)
}
