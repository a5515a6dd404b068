package cluster

import (
	"fmt"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// mountOptions leave an emulated guest 2 s between its SIGKILL and a takeover.
const mountOptions = "--fence-timeout 4"

// host is a guest in one scene.
type host struct {
	*guest
	scene *scene
	link  *link
	jobs  []*job
	home  string // has the mountpoint, the log and the PID file
	log   string // as it was at the end
}

func newHost(s *scene, g *guest) *host {
	return &host{guest: g, scene: s, link: site.network.link(g.number, s.address), home: "/run/" + s.T.Name()}
}

// inHome lets a script name the lockspace as mnt/jobs.
func (h *host) inHome(script string, args []string) string {
	return fmt.Sprintf("[[ -d %[1]s ]] || mkdir -p %[1]s/mnt; cd %[1]s; %s", h.home, fill(script, args))
}

// start begins a job, which is killed at the end of the scene.
func (h *host) start(script string, args ...string) *job {
	j := h.agent.start(h.inHome(script, args))
	h.jobs = append(h.jobs, j)
	return j
}

// run returns the output of a script, which must succeed.
func (h *host) run(script string, args ...string) string {
	h.scene.Helper()
	output, err := h.guest.run(h.inHome(script, args))
	rig.Must(h.scene, err)
	return output
}

// startMount uses the guest's number as the host ID, unless operands give another.
func (h *host) startMount(operands string) *job {
	return h.start("leasefs mount --host-id %s %s --log-file log --pid-file pid %s mnt", fmt.Sprint(h.number), mountOptions, operands)
}

func (h *host) killDaemon() {
	h.scene.Helper()
	h.run("kill -9 $(<pid)")
}

func (h *host) cut()       { h.link.setCut(true) }
func (h *host) reconnect() { h.link.setCut(false) }

// cutAtWrite starts a job, and returns when the link has been cut under that write.
func (h *host) cutAtWrite(w write, script string) *trap {
	h.scene.Helper()
	var headers [][]byte
	for _, offset := range w.offsets {
		headers = append(headers, h.scene.writeHeaders(offset)...)
	}
	trap := h.link.cutAt(headers, w.after)
	h.start(script)
	h.scene.await(fmt.Sprintf("%s writes at one of the offsets %d", h.name, w.offsets), trap.caught)
	return trap
}

// startProbe ends when the storage has answered a read, as it does after what was queued before.
func (h *host) startProbe() *job {
	return h.start("dd if=%s of=/dev/null bs=4096 count=1 iflag=direct", h.scene.path)
}

// watch starts a job that ends when a bash condition holds for $page, the text
// of a file in the lockspace. It polls with builtins, to spare the guest.
func (h *host) watch(file, condition string) *job {
	return h.start("until read -rd '' page 2>/dev/null <mnt/jobs/%s; [[ %s ]]; do read -rt 1 || true; done", file, condition)
}

func (h *host) awaitFailure() {
	h.scene.Helper()
	h.scene.expect(h.watch(".status", `$page == *"state failed"*`), 0, h.name+"'s wait to fail")
}

// awaitRejoin waits for a generation after the first.
func (h *host) awaitRejoin() {
	h.scene.Helper()
	h.scene.expect(h.watch(".status", `$page == *"state joined"* && $page != *$'\ngeneration 1\n'*`), 0, h.name+"'s wait to rejoin")
}

func (h *host) setValue(resource, value string) {
	h.scene.Helper()
	h.run("echo %s >mnt/jobs/.lvb/%s", value, resource)
}

func (h *host) expectValue(resource, want string) {
	h.scene.Helper()
	if got := h.run("cat mnt/jobs/.lvb/%s", resource); got != want {
		h.scene.Errorf("%s reads the value %q, want %q", h.name, got, want)
	}
}

func (h *host) readLog() string { return h.run("cat log 2>/dev/null || true") }

// finish leaves no job, daemon or queued write to disturb the next case.
func (h *host) finish() error {
	h.link.clear()
	if h.boot == nil {
		return nil
	}
	for _, j := range h.jobs {
		j.kill()
	}
	h.log, _ = h.guest.run(h.inHome("tail -n 40 log", nil)) // it may have none
	_, err := h.guest.run(h.inHome(`
		if [[ $(</proc/mounts) == *" $PWD/mnt "* ]]; then leasefs umount --force mnt; fi
		[[ ! -e %s ]] || dd if=%s of=/dev/null bs=4096 count=1 iflag=direct status=none || true
		[[ ! -e undo ]] || bash -e <(tac undo)`, []string{h.scene.path, h.scene.path}))
	return err
}

// atEnd has a command run after the unmount, and before those that were given earlier.
func (h *host) atEnd(command string, args ...string) {
	h.scene.Helper()
	h.run("echo '%s' >>undo", fill(command, args))
}

func (h *host) showLog() {
	if h.log != "" {
		h.scene.Logf("%s's log:\n%s", h.name, h.log)
	}
}
