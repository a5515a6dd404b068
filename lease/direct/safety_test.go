package direct

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// hasty is a machine on which waiting takes no time.
type hasty struct {
	env.Real
	now     time.Duration
	waiting func() // called in each wait
}

func (h *hasty) Now() time.Duration { return h.now }

func (h *hasty) Wait(d time.Duration, _ ...<-chan struct{}) {
	if h.now += d; h.waiting != nil {
		h.waiting()
	}
}

// site is a directory, which commands call @.
type site struct {
	*testing.T
	dir string
}

func newSite(t *testing.T, commands ...string) site {
	t.Parallel()
	s := site{t, t.TempDir()}
	for _, name := range []string{"a", "b", "c"} {
		s.put(name, "")
	}
	s.do(commands...)
	return s
}

func (s site) path(name string) string { return filepath.Join(s.dir, name) }

func (s site) put(name, content string) {
	must(s.T, os.WriteFile(s.path(name), []byte(content), 0o600))
}

func (s site) runIn(e env.Env, command string) (output string, status int) {
	var out strings.Builder
	status = runIn(e, strings.Fields(strings.ReplaceAll(command, "@", s.dir+"/")), &out, &out)
	return out.String(), status
}

// want fails unless the command has that status and prints the words.
func (s site) want(status int, command string, words ...string) {
	s.Helper()
	output, got := s.runIn(&hasty{now: time.Hour}, command)
	for _, word := range words {
		if !strings.Contains(output, word) {
			s.Errorf("%s: want %q in\n%s", command, word, output)
		}
	}
	if got != status {
		s.Fatalf("%s: status %d\n%s", command, got, output)
	}
}

func (s site) do(commands ...string) {
	s.Helper()
	for _, command := range commands {
		s.want(0, command)
	}
}

// refuses also checks that file a is not written.
func (s site) refuses(command string, code int, cause string) {
	s.Helper()
	before := s.withoutRenewals()
	s.want(1, command, fmt.Sprintf(" done %d\n", code), cause)
	if !bytes.Equal(s.withoutRenewals(), before) {
		s.Errorf("%s: it wrote all the same", command)
	}
}

// withoutRenewals returns file a, less what a mount changes in the first slot each
// second. A write by direct would erase the mount's record there.
func (s site) withoutRenewals() []byte {
	content := read(s.T, s.path("a"))
	if len(content) >= ondisk.MinSector && string(content[200:204]) == "LFSH" {
		clear(content[152:172]) // the timestamp and the checksum
		clear(content[252:256]) // the record's checksum
	}
	return content
}

// join makes file a anew, with a leasefs host 1 in lockspace ls.
func (s site) join() *lease.Host {
	_, host := s.create()
	return host
}

func (s site) create() (*lease.Lockspace, *lease.Host) {
	must(s.T, os.Remove(s.path("a")))
	ls, host, err := lease.Create(s.Context(), s.path("a"), "ls", lease.FormatOptions{Format: lease.Sanlock, IOTimeout: 255 * time.Second}, lease.Options{}, lease.JoinOptions{HostID: 1, HostName: "mount"})
	must(s.T, err)
	s.Cleanup(func() {
		host.Abandon(context.Canceled)
		must(s.T, ls.Close())
	})
	return ls, host
}

func (s site) hold(host *lease.Host, name string) *lease.Lease {
	r, _, err := host.Create(s.Context(), name)
	must(s.T, err)
	l, err := host.Acquire(s.Context(), r, lease.AcquireOptions{})
	must(s.T, err)
	return l
}

// token takes and releases a lease, making the resource if need be.
func (s site) token(host *lease.Host, name string) uint64 {
	l := s.hold(host, name)
	must(s.T, l.Release())
	return l.Token()
}

func TestAcquireIDWaitsOutASilentHostEvenOfItsOwnName(t *testing.T) {
	s := newSite(t, "init -s ls:0:@a:0 -o 3", "acquire_id -s ls:1:@a:0 -e bob -o 5")
	clock := new(hasty)
	if output, status := s.runIn(clock, "acquire_id -s ls:1:@a:0 -e bob -o 1"); status != 0 {
		t.Fatal(output)
	}
	if want := (8*5 + 60 + 1 + 2*5) * time.Second; clock.now != want {
		t.Errorf("took %v, want %v", clock.now, want)
	}
	s.want(0, "read_leader -s ls:1:@a:0", "owner_generation 2\n", "io_timeout 1\n")
}

func TestAClaimShortensTheSlotsTimeoutOnlyOnceItHasWon(t *testing.T) {
	s := newSite(t, "init -s ls:0:@a:0 -o 30")
	var meanwhile string
	s.runIn(&hasty{waiting: func() { meanwhile, _ = s.runIn(new(hasty), "read_leader -s ls:1:@a:0") }}, "acquire_id -s ls:1:@a:0 -o 1")
	if !strings.Contains(meanwhile, "owner_id 1\n") || !strings.Contains(meanwhile, "io_timeout 30\n") {
		t.Errorf("the claim was\n%s", meanwhile)
	}
	s.want(0, "read_leader -s ls:1:@a:0", "io_timeout 1\n")
}

func TestAcquireIDSkipsGenerationsThatAnUnconfirmedClaimMayHide(t *testing.T) {
	s := newSite(t, "init -s ls:0:@a:0 -o 1", "acquire_id -s ls:1:@a:0 -o 1")
	content := read(t, s.path("a"))
	ondisk.Slot{Leader: ondisk.DecodeLeader(content), FenceTimeout: 60, Unconfirmed: true}.Encode(content)
	s.put("a", string(content))
	s.do("acquire_id -s ls:1:@a:0")
	s.want(0, "read_leader -s ls:1:@a:0", "owner_generation 36\n") // 68 s has room for 34 joins
}

func TestAcquireIDWritesOnlySanlocksRecordAndDoesNotRenew(t *testing.T) {
	s := newSite(t)
	s.join().Abandon(context.Canceled) // for a lockspace that has witnesses
	before := read(t, s.path("a"))
	var claimed []byte
	clock := &hasty{waiting: func() {
		if claimed == nil {
			claimed = read(t, s.path("a"))
		}
	}}
	if output, status := s.runIn(clock, "acquire_id -s ls:2:@a:0 -o 255"); status != 0 || output != "acquire_id done 0\n" {
		t.Fatal(output)
	}
	after := read(t, s.path("a"))
	if !bytes.Equal(after, claimed) || !ondisk.DecodeSlot(after[ondisk.MinSector:]).Held() {
		t.Error("the claim was not left as it was written")
	}
	const slot, leaderSize = ondisk.MinSector, 200
	if copy(before[slot:], after[slot:][:leaderSize]); !bytes.Equal(after, before) {
		t.Error("more than sanlock's record was written")
	}
}

func TestAcquireIDGivesWay(t *testing.T) {
	s := newSite(t, "init -s ls:0:@a:0", "acquire_id -s ls:1:@a:0")
	s.put("rival", "resource_name rival")
	for host, meanwhile := range map[int]string{1: "renew_id -s ls:1:@a:0", 2: "write_leader -s ls:2:@a:0 -F @rival"} {
		output, _ := s.runIn(&hasty{waiting: func() { s.do(meanwhile) }}, fmt.Sprintf("acquire_id -s ls:%d:@a:0", host))
		if !strings.Contains(output, "acquire_id done -262\n") {
			t.Errorf("despite %s: %s", meanwhile, output)
		}
	}
	s.want(0, "read_leader -s ls:1:@a:0", "owner_generation 1\n")
	s.want(0, "read_leader -s ls:2:@a:0", "resource_name rival\n")
}

// sluggish is a machine on which a second passes between any two steps.
type sluggish struct{ hasty }

func (s *sluggish) Now() time.Duration {
	s.now += time.Second
	return s.now
}

func TestAClaimThatIsLateIsNotWritten(t *testing.T) {
	s := newSite(t, "init -s ls:0:@a:0 -o 1")
	if output, _ := s.runIn(new(sluggish), "acquire_id -s ls:1:@a:0"); !strings.Contains(output, "done -202\n") {
		t.Error(output)
	}
	s.want(0, "read_leader -s ls:1:@a:0", "owner_generation 0\n")
}

func TestAcquireIDRefusesASlotThatCannotBeJoined(t *testing.T) {
	s := newSite(t, "init -s ls:0:@a:0")
	s.put("slow", "io_timeout 65535")
	s.put("old", "owner_generation 18446744073709551615")
	s.do("write_leader -s ls:1:@a:0 -F @slow", "write_leader -s ls:2:@a:0 -F @old")
	s.refuses("acquire_id -s ls:1:@a:0", -22, "limit is 255")
	s.refuses("acquire_id -s ls:2:@a:0", -1, "cannot rise")
}

// One wrong bit makes this mount's T look far shorter than it is.
func TestAcquireIDRefusesASlotWhoseTimeoutsAreDamaged(t *testing.T) {
	s := newSite(t)
	s.join().Abandon(context.Canceled)
	s.write(174, []byte{255 &^ 128})
	s.refuses("acquire_id -s ls:1:@a:0", -1, "timeouts fail their checksum")
}

func TestRenewalIsOnlyForTheHostThatHasTheSlot(t *testing.T) {
	s := newSite(t, "init -s ls:0:@a:0", "acquire_id -s ls:1:@a:0 -e bob")
	s.want(0, "renew_id -s ls:1:@a:0")
	s.want(0, "read_leader -s ls:1:@a:0", "\ntimestamp 3601\n") // changed, though the clock has not
	s.refuses("renew_id -s ls:1:@a:0 -e eve", -260, `"bob", not "eve"`)
	s.refuses("release_id -s ls:1:@a:0 -e eve", -260, `"bob", not "eve"`)
	s.refuses("release_id -s ls:1:@a:0 -Z 4096 -A 8M", -225, "512-byte sectors")
	s.refuses("acquire_id -s ls:2:@a:0 -e "+strings.Repeat("n", 48), -22, "limit is 47")
	s.do("release_id -s ls:1:@a:0")
	s.refuses("renew_id -s ls:1:@a:0", -260, "was released")
}

func TestAMountsSlotAndLeasesAreLeftAlone(t *testing.T) {
	s := newSite(t)
	host := s.join()
	s.hold(host, "r")
	s.token(host, "idle")
	s.refuses("renew_id -s ls:1:@a:0", -260, "a leasefs mount")
	s.refuses("release_id -s ls:1:@a:0", -262, "--force")
	s.refuses("acquire -r ls:r:@a:3M -i 1 -g 1", -262, `in use by "mount"`)
	s.refuses("acquire -r ls:r:@a:3M -i 1 -g 2", -241, `in use by "mount"`)
	s.refuses("acquire -r ls:idle:@a:4M -i 1 -g 1", -262, `in use by "mount"`)
	s.refuses("release -r ls:r:@a:3M -i 1 -g 1", -243, `in use by "mount"`)
	s.refuses("update -x ls:@a:1M -e r:3M -z 1", -16, "held by host 1")
	s.refuses("update -x ls:@a:1M -e other:3M", -16, "held by host 1")
	s.refuses("format -x ls:@a:1M", -16, "held by host 1")
	s.do("release_id -s ls:1:@a:0 --force", "release -r ls:r:@a:3M")
}

func TestReleaseReleasesOnceTheOwnerIsOut(t *testing.T) {
	const r = " -r ls:r:@a:1M"
	s := newSite(t, "init -s ls:0:@a:0", "init"+r, "acquire_id -s ls:1:@a:0", "acquire -i 1 -g 1"+r)
	s.refuses("release"+r, -243, "--force")
	s.refuses("release --force -i 2"+r, -251, "not by host 2")
	s.refuses("acquire -i 1 -g 2"+r, -241, "held by host 1") // a generation that does not exist yet
	s.do("release --force"+r, "release"+r)
	s.want(0, "read_leader"+r, "owner_id 1\n", "lver 1\n", "\ntimestamp 0\n")

	s.do("acquire -i 1 -g 1"+r, "release_id -s ls:1:@a:0", "release"+r)
	s.do("acquire_id -s ls:1:@a:0", "acquire -i 1 -g 2"+r, "acquire_id -s ls:1:@a:0", "release"+r)
	s.refuses("acquire -i 1 -g 2"+r, -262, "generation 3")
	s.refuses("acquire -i 2 -g 1"+r+":2", -240, "lver is 3")
	s.refuses("acquire -i 2"+r, -22, "-g generation")
	s.do("acquire -i 2 -g 1" + r + ":3")
}

func TestAFreeSlotOfAnEarlierGenerationFreesNothing(t *testing.T) {
	const r = " -r ls:r:@a:1M"
	s := newSite(t, "init -s ls:0:@a:0", "init"+r, "acquire -i 1 -g 1"+r, "release"+r) // it never joined
	s.do("acquire_id -s ls:1:@a:0", "release_id -s ls:1:@a:0")
	late := read(t, s.path("a"))[:ondisk.MinSector]
	s.do("acquire_id -s ls:1:@a:0", "acquire -i 1 -g 2"+r)
	s.write(0, late)
	s.refuses("release"+r, -243, "earlier generation")
	s.do("release --force" + r)
}

func TestReleaseNeedsToSeeTheLockspace(t *testing.T) {
	const r = " -r ls:r:@a:0"
	s := newSite(t, "init -s ls:0:@b:1M", "init"+r, "acquire_id -s ls:1:@b:1M", "acquire -i 1 -g 1"+r)
	s.refuses("release"+r, -241, "with -s")
	s.refuses("release -s ls:0:@b:1M"+r, -243, "in use")
	s.refuses("release -s other:0:@b:1M"+r, -22, `"other"`)
	s.do("release -i 1 -g 1"+r, "acquire -i 1 -g 1"+r, "release_id -s ls:1:@b:1M", "release -s ls:0:@b:1M"+r)
}

func TestSharersStandInTheWayUntilTheyLeave(t *testing.T) {
	s := newSite(t)
	s.put("a", string(image(t, "resource-shared")))
	const r = " -r demo:res1:@a:1M"
	s.refuses("release"+r, -11, "shared by host 1")
	s.refuses("acquire -i 3 -g 1"+r, -11, "shared by host 1")
	s.do("release_id -s demo:1:@a:0")
	s.refuses("acquire -i 3 -g 1"+r, -11, "shared by host 2")
	s.do("release_id -s demo:2:@a:0", "release"+r, "acquire -i 3 -g 1"+r)
}

func TestOneOfRacingHostsAcquires(t *testing.T) {
	s := newSite(t)
	for round := range 10 {
		r := []string{" -r ls:r:@a:0", " -r ls:r:@a:0:@b:0:@c:0"}[round%2]
		s.do("init -n 8" + r)
		var hosts sync.WaitGroup
		outputs := make([]string, 4)
		for i := range outputs {
			hosts.Go(func() { outputs[i], _ = s.runIn(env.Real{}, fmt.Sprint("acquire -g 1 -i ", i+1, r)) })
		}
		hosts.Wait()
		if all := strings.Join(outputs, ""); strings.Count(all, "done 0\n") != 1 || strings.Count(all, "done -241\n") != 3 {
			t.Fatal(all)
		}
	}
}

func TestAMinorityOfDisksDecidesNothing(t *testing.T) {
	const all = " -r ls:r:@a:0:@b:0:@c:0"
	s := newSite(t, "init -n 8"+all, "acquire -i 1 -g 1 -r ls:r:@gone:0:@b:0:@c:0")
	s.refuses("acquire -i 2 -g 1 -r ls:r:@a:0:@b:0:@gone:0", -241, "held by host 1")
	s.refuses("acquire -i 2 -g 1 -r ls:r:@a:0:@lost:0:@gone:0", -2, "no such file")
	s.refuses("init -r ls:r:@a:0:@b:0:@gone:0", -2, "no such file")
	must(t, os.Symlink("a", s.path("link")))
	s.refuses("acquire -i 2 -g 1 -r ls:r:@a:0:@link:0:@b:0", -22, "count twice")
	s.do("release --force -r ls:r:@a:0:@b:0:@gone:0")
	s.want(0, "read_leader -r ls:r:@c:0", "\ntimestamp 3600\n")
	s.do("release" + all)
	s.want(0, "read_leader -r ls:r:@c:0", "\ntimestamp 0\n")
	s.do("acquire -i 2 -g 1" + all)
	s.want(0, "read_leader -r ls:r:@a:0", "owner_id 2\n", "lver 2\n")
}

func TestADiskThatARepairHasRestartedIsNotOneOfSeveral(t *testing.T) {
	const r = " -r ls:r:@a:0:@b:0:@c:0"
	s := newSite(t, "init"+r)
	content := read(t, s.path("a"))
	rindex.RestartBlock(52).Encode(content[ondisk.BlockSector(rindex.RestartHost)*ondisk.MinSector:])
	s.put("a", string(content))
	s.refuses("acquire -i 2 -g 1"+r, -222, "ahead of the other disks at lver 52")
	s.do("init"+r, "acquire -i 2 -g 1"+r)
}

func TestWriteLeaderRepairs(t *testing.T) {
	s := newSite(t, "init -s ls:0:@a:0", "acquire_id -s ls:1:@a:0 -e b\x1b\\b", "init -r ls:r:@b:0:@c:0")
	saved, _ := s.runIn(env.Real{}, "read_leader -s ls:1:@a:0")
	s.put("saved", saved)
	whole := read(t, s.path("a"))
	s.put("a", strings.Repeat("\xa5", 512)+string(whole[512:]))
	s.do("write_leader -s ls:1:@a:0 -F @saved")
	if got := read(t, s.path("a")); !bytes.Equal(got, whole) {
		t.Errorf("the first slot is\n%x, not\n%x", got[:512], whole[:512])
	}
	s.do("init -r ls:r:@a:1M")
	s.refuses("write_leader -s ls:2049:@a:0 -F @saved", -22, "has 2000 slots")

	s.put("fields", "resource_name two words\n")
	s.do("write_leader -r ls:r:@b:0:@c:0 -F @fields")
	s.want(1, "read_leader -r ls:r:@c:0", "resource_name two words\n")
	for line, cause := range map[string]string{
		"lver -1": "up to 18446744073709551615", "io_timeout 65536": "up to 65535", "flags 16": "use 0x",
		"sector_size 1024": "512 or 4096", "space_name " + strings.Repeat("n", 49): "up to 48 bytes", strings.Repeat("\n", 70000): "over 65536",
	} {
		s.put("fields", line)
		s.refuses("write_leader -r ls:r:@a:1M -F @fields", -22, cause)
	}
	for _, line := range []string{"version 0x70000", "flags 0x18"} {
		s.put("fields", line)
		s.refuses("write_leader -r ls:r:@a:1M -F @fields", -224, "new record would be unsupported")
	}
}

func TestUnknownVersionsAreNeverWritten(t *testing.T) {
	s := newSite(t, "init -r demo:res1:@b:0:@c:0")
	s.put("a", string(image(t, "v5-fresh")))
	s.put("fields", "version 0x60004")
	for _, command := range []string{
		"acquire_id -s demo:1:@a:0", "renew_id -s demo:1:@a:0", "release_id -s demo:1:@a:0 --force", "write_leader -s demo:1:@a:0 -F @fields",
		"acquire -r demo:res1:@a:1M -i 1 -g 1", "acquire -r demo:res1:@b:0:@c:0:@a:1M -i 1 -g 1", "release -r demo:res1:@a:1M --force",
		"write_leader -r demo:res1:@a:1M -F @fields", "write_leader -r demo:res1:@b:0:@c:0:@a:1M -F @fields", "format -x demo:@a:1M --force",
	} {
		s.refuses(command, -224, "version is")
	}
	s.put("a", "\x18\x20\x04\x01\x00\x00\x02\x00"+strings.Repeat("\x00", 504))
	for _, command := range []string{"format -x demo:@a:0", "init -r demo:r:@a:0", "update -x demo:@a:0 -e r:2M", "rebuild -x demo:@a:0"} {
		s.refuses(command, -275, "version 0x20000")
	}
}
