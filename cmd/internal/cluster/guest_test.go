package cluster

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// economies spare the emulator work. It translates code anew for each address
// that it is loaded at, and every timer costs it a round of wake-ups.
const economies = "norandmaps highres=off preempt=none mitigations=off init_on_alloc=0 apparmor=0 audit=0 cryptomgr.notests"

// guest is a machine, whose identity outlasts its boots.
type guest struct {
	name      string
	number    int
	addresses []string
	options   []string // for qemu
	network   *network
	*boot     // nil while it is off
}

// boot is one run of qemu.
type boot struct {
	qemu    *exec.Cmd
	monitor *os.File
	replies *json.Decoder
	agent   *agent
	tasks   sync.WaitGroup
}

func (g *guest) consoleFile() string { return filepath.Join(*workDir, g.name+".console") }

func (g *guest) console() string {
	text, _ := os.ReadFile(g.consoleFile())
	return strings.ReplaceAll(string(text), "\r", "")
}

// command has the network, the agent and the monitor on descriptors 3 to 5.
// Without rdrand, a new guest waits seconds for randomness.
func (g *guest) command() *exec.Cmd {
	uuid := fmt.Sprintf("1ea5ef50-0000-4000-8000-%012d", g.number)
	kernel := fmt.Sprintf("console=ttyS0 quiet panic=-1 no_timer_check %s name=%s machine_id=%s addresses=%s",
		economies, g.name, strings.ReplaceAll(uuid, "-", ""), strings.Join(g.addresses, ","))
	return exec.Command(flag.Arg(0), slices.Concat(flag.Args()[1:], g.options, []string{
		"-m", "768", "-cpu", "qemu64,+rdrand", "-uuid", uuid, "-append", kernel, "-serial", "file:" + g.consoleFile(),
		"-netdev", "socket,id=net,fd=3", "-device", fmt.Sprintf("virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:%02x", g.number),
		"-chardev", "socket,id=agent,fd=4", "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent",
		"-chardev", "socket,id=monitor,fd=5", "-mon", "monitor,mode=control",
	})...)
}

// powerOn returns when the guest takes jobs.
func (g *guest) powerOn() error {
	cmd := g.command()
	// Linux shares the processors out by session, so one busy guest cannot starve the rest.
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	sockets, err := startWithSockets(cmd, 3)
	if err != nil {
		return err
	}
	b := &boot{qemu: cmd, agent: newAgent(g.name, sockets[1]), monitor: sockets[2], replies: json.NewDecoder(sockets[2])}
	g.boot = b
	b.tasks.Go(func() {
		defer sockets[0].Close()
		g.network.serve(g.number, sockets[0])
	})
	b.tasks.Go(b.agent.listen)
	select {
	case <-b.agent.ready:
		return g.order("qmp_capabilities")
	case <-b.agent.gone:
	case <-time.After(patience):
	}
	return fmt.Errorf("%s did not boot:\n%s", g.name, g.console())
}

// powerOff pulls the plug.
func (g *guest) powerOff() {
	if g.boot == nil {
		return
	}
	_ = g.qemu.Process.Kill() // it may have ended by itself
	_ = g.qemu.Wait()
	g.tasks.Wait()
	g.monitor.Close()
	g.boot = nil
}

func (g *guest) pause() error  { return g.order("stop") }
func (g *guest) resume() error { return g.order("cont") }

// order has qemu's monitor carry out a command.
func (g *guest) order(command string) error {
	_, err := fmt.Fprintf(g.monitor, `{"execute": %q}`, command)
	for err == nil {
		var reply struct{ Return, Error json.RawMessage }
		if err = g.replies.Decode(&reply); reply.Return != nil {
			return nil
		} else if reply.Error != nil {
			err = errors.New(string(reply.Error))
		}
	}
	return fmt.Errorf("%s's monitor: %s: %w", g.name, command, err)
}

// run returns the output of a script, which must succeed.
func (g *guest) run(script string) (string, error) {
	j := g.agent.start("set -euo pipefail; " + script)
	select {
	case <-j.ended:
	case <-time.After(patience):
		j.kill()
		return "", fmt.Errorf("%s: %s: hangs\n%s", g.name, script, j.output())
	}
	if j.status != 0 {
		return "", fmt.Errorf("%s: %s: exit status %d\n%s", g.name, script, j.status, j.output())
	}
	return j.output(), nil
}

// startWithSockets returns our ends of n sockets, whose others cmd has from descriptor 3 on.
func startWithSockets(cmd *exec.Cmd, n int) (ours []*os.File, err error) {
	for range n {
		pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
		if err != nil {
			return nil, err
		}
		theirs := os.NewFile(uintptr(pair[1]), "socket")
		defer theirs.Close()
		ours, cmd.ExtraFiles = append(ours, os.NewFile(uintptr(pair[0]), "socket")), append(cmd.ExtraFiles, theirs)
	}
	return ours, cmd.Start()
}
