package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// peers are a mount, host 1, and a sanlock daemon, host 2, on one lockspace.
type peers struct {
	storage       string
	sector, align int // bytes and MiB
	mount         *rig.Host
	sanlock       *rig.Sanlock
}

func TestSanlockAndLeasefsOnOneLockspace(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	rig.NeedProgram(t, "sanlock-python")
	onEachGeometry(t, func(t *testing.T, p *peers) {
		p.sanlock = rig.StartSanlock(t, "peer")
		joining := p.sanlock.Client("add_lockspace", "-s", "jobs:2:"+p.storage+":0", "-o", "1")
		p.mount = rig.Mount(t, p.storage, "--host-id", "1")
		joining.Want(0)
		together(t, map[string]func(*testing.T){
			"host IDs": p.checkHostIDs, "modes": p.checkModes, "conversion": p.checkConversion,
			"value": p.checkValue, "our request": p.checkOurRequest, "their request": p.checkTheirRequest,
		})
		t.Run("index", p.checkIndex) // alone, since sanlock does not wait for the index
	})
}

// onEachGeometry gives the test storage that nobody has joined yet.
func onEachGeometry(t *testing.T, test func(*testing.T, *peers)) {
	for _, p := range []*peers{{sector: 512, align: 1}, {sector: 4096, align: 1}, {sector: 4096, align: 8}} {
		t.Run(fmt.Sprintf("%d %dM", p.sector, p.align), func(t *testing.T) {
			t.Parallel()
			p.storage = rig.SanlockStorage(t, "--sector-size", fmt.Sprint(p.sector), "--align", fmt.Sprint(p.align, "M"))
			test(t, p)
		})
	}
}

// create makes a resource, and returns its path and sanlock's name for it.
func (p *peers) create(t *testing.T, name string) (path, resource string) {
	t.Helper()
	path = p.mount.Path(name)
	rig.Start(t, `flock -u "$1" true`, path).Want(0)
	return path, fmt.Sprintf("jobs:%s:%s:%s", name, p.storage, offsetOf(t, p.storage, p.align, name))
}

func offsetOf(t *testing.T, storage string, align int, name string) string {
	t.Helper()
	out := rig.Start(t, `sanlock direct lookup -x "jobs:$1:$2" -e "$3"`, storage, fmt.Sprint(align*mib), name).Want(0, "name "+name+" offset ").Stdout
	_, offset, _ := strings.Cut(out, " offset ")
	return strings.TrimSpace(offset)
}

// sanlock takes 8T + 60 s to refuse ours, so that is among the slow tests.
func (p *peers) checkHostIDs(t *testing.T) {
	rig.StartMount(t, p.storage, "--host-id", "2").Want(69, `in use by "peer"`)
	wantEqual(t, "the W that sanlock is given", p.mount.Label(".hosts/2", "fence_timeout"), "60")
}

func (p *peers) checkModes(t *testing.T) {
	path, resource := p.create(t, "modes")
	client := p.sanlock.NewHolder()
	type mode struct{ flag, suffix, state, refusal string }
	modes := []mode{{"-x", "", "exclusive", "-243"}, {"-s", ":SH", "shared", "-11"}}
	for _, first := range modes {
		ours := rig.Start(t, `exec flock $2 -F "$1" sh -c 'echo held; exec sleep 600'`, path, first.flag).AwaitOutput("held")
		client.Do("acquire", resource).Want(1, "acquire done "+first.refusal)
		if first.state == "shared" {
			client.Do("acquire", resource+":SH").Want(0)
			rig.Start(t, `cat "$1"`, path).Want(0, "state shared\nholder 1 1 live ", "\nholder 2 1 ")
			client.Do("release", resource).Want(0)
		} else {
			client.Do("acquire", resource+":SH").Want(1, "acquire done -243")
		}
		ours.Signal(syscall.SIGKILL)
		p.mount.Await("modes", "state", "free")

		client.Do("acquire", resource+first.suffix).Want(0)
		rig.Start(t, `cat "$1"; flock -n "$1" true`, path).Want(1, "state "+first.state+"\nholder 2 1 ", " peer\n")
		wantEqual(t, "we can share beside "+first.state, rig.Start(t, `flock -n -s "$1" true`, path).Wait().Status == 0, first.state == "shared")
		waiter := rig.Start(t, `exec flock "$1" true`, path).AwaitBlocked()
		client.Do("release", resource).Want(0)
		waiter.Want(0)
	}
}

func (p *peers) checkConversion(t *testing.T) {
	path, resource := p.create(t, "conversion")
	client := p.sanlock.NewHolder()
	// Each step is a flock of ours or a call of theirs, and the status that it must have.
	p.sanlock.Start(`exec 9<"$1"; r=$2 pid=$3
		ours() { flock "${@:2}" 9; [ $? = $1 ] || { echo "flock ${*:2} at line $BASH_LINENO"; exit 1; }; }
		theirs() { sanlock client $2 -r "$r$3" -p $pid; [ $? = $1 ] || { echo "$2 $3 at line $BASH_LINENO"; exit 1; }; }
		ours 0 -x; theirs 1 acquire :SH
		ours 0 -s; theirs 1 acquire; theirs 0 acquire :SH
		ours 1 -n -x; theirs 1 convert
		ours 0 -u; theirs 0 convert; ours 1 -n -s
		theirs 0 convert :SH; ours 1 -n -x; ours 0 -n -s
		theirs 0 release; ours 0 -n -x; theirs 1 acquire :SH
		ours 0 -u; theirs 0 acquire`, path, resource, fmt.Sprint(client.PID)).Want(0)
}

func (p *peers) checkValue(t *testing.T) {
	path, resource := p.create(t, "value")
	if p.align*mib/p.sector <= 2002 {
		rig.Start(t, `flock "$1" cp /dev/null "$2"`, path, valueOf(path)).Want(1, "not supported")
		return
	}
	rig.Start(t, `exec 9>"$1"; yes | head -c $3 >"$2"; echo >>"$2"; wc -c <"$2"`, path, valueOf(path), fmt.Sprint(p.sector)).
		Want(0, "File too large", fmt.Sprintln(p.sector))
	ours, theirs := strings.Repeat("o", 500)+"urs", strings.Repeat("t", 400)+"heirs"
	rig.Start(t, `exec 9>"$1"; printf %s "$3" >"$2"; flock -u 9`, path, valueOf(path), ours).Want(0)
	p.sanlock.Python(`
space, name, path, offset = sys.argv[1].split(":")
lease, fd = (space.encode(), name.encode(), [(path, int(offset))]), sanlock.register()
sanlock.acquire(*lease, slkfd=fd, lvb=True)
print(sanlock.get_lvb(*lease, size=512).rstrip(b"\0").decode() + ".")
sanlock.set_lvb(*lease, sys.argv[2].encode().ljust(512, b"\0"))
sanlock.release(*lease, slkfd=fd)`, resource, theirs).Want(0, ours+".")
	wantEqual(t, "what sanlock wrote", rig.Start(t, `flock -s "$1" cat "$2"`, path, valueOf(path)).Want(0).Stdout, theirs)
}

// sanlock heeds one host's requests only every 6T, so each geometry tries one kind.
func (p *peers) checkOurRequest(t *testing.T) {
	path, resource := p.create(t, "ours")
	client := p.sanlock.NewHolder()
	client.Do("acquire", resource).Want(0)
	if p.align == 1 {
		rig.Leasefs(t, "request", path).Want(0, "asked host 2 ")
		client.Want(143)
	} else {
		rig.Leasefs(t, "request", "--force", path).Want(0, "asked host 2 ")
		client.Want(137)
	}
	rig.Start(t, `flock "$1" true`, path).Want(0)
}

func (p *peers) checkTheirRequest(t *testing.T) {
	statuses := map[*rig.Job]int{}
	for forceMode, status := range map[string]int{"1": 137, "2": 143} {
		name := "theirs" + forceMode
		_, resource := p.create(t, name)
		statuses[p.mount.Hold(name)] = status
		var token int
		_, err := fmt.Sscan(p.mount.Label(name, "token"), &token)
		rig.Must(t, err)
		p.sanlock.Client("request", "-r", fmt.Sprint(resource, ":", token+1), "-f", forceMode).Want(0)
	}
	for holder, status := range statuses {
		holder.Want(status)
	}
	p.mount.Await("theirs1", "state", "free")
	p.mount.Await("theirs2", "state", "free")
}

// Each changes the index after the other, and tokens outlive sanlock's changes.
func (p *peers) checkIndex(t *testing.T) {
	index := fmt.Sprintf("jobs:%s:%d", p.storage, p.align*mib)
	path, _ := p.create(t, "made")
	p.sanlock.Client("lookup", "-x", index, "-e", "made").Want(0, "name made offset")
	rig.Start(t, `flock "$1" true; rm "$1"`, path).Want(0)
	p.sanlock.Client("lookup", "-x", index, "-e", "made").Want(1)

	p.sanlock.Client("create", "-x", index, "-e", "theirs").Want(0)
	rig.Start(t, `flock -n "$1" cat "$1"`, p.mount.Path("theirs")).Want(0, fmt.Sprint("sector_size ", p.sector), "state exclusive")
	rig.Start(t, `rm "$1"`, p.mount.Path("theirs")).Want(0)
	p.sanlock.Client("lookup", "-x", index, "-e", "theirs").Want(1)
	ledger := readSector(t, p.storage, int64(p.align*mib))

	path, _ = p.create(t, "deleted")
	p.sanlock.Client("delete", "-x", index, "-e", "deleted").Want(0)
	p.sanlock.Client("create", "-x", index, "-e", "last").Want(0)
	rig.Start(t, `cat "$1"`, path).Want(1, "No such file")
	wantEqual(t, "the header's sector is unchanged", string(readSector(t, p.storage, int64(p.align*mib))) == string(ledger), true)
}
