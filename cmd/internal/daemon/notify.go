package daemon

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const notifyVariable = "NOTIFY_SOCKET"

// Manager is the service manager that started this process, as sd_notify(3) has
// it. The zero value is none, and is told nothing.
type Manager struct {
	socket string
}

// FindManager takes the manager out of the environment, so that no child speaks for us.
func FindManager() Manager {
	defer os.Unsetenv(notifyVariable)
	// The child is not the process that the manager started.
	if InBackground() {
		return Manager{}
	}
	return Manager{os.Getenv(notifyVariable)}
}

// Ready lets the services that need this one start.
func (m Manager) Ready(status string) error {
	if err := m.send("READY=1\n"+statusLine(status), 0); err != nil {
		return fmt.Errorf("telling the service manager at %s=%s: %w", notifyVariable, m.socket, err)
	}
	return nil
}

// Status says what is being waited for. Like Stopping it is only for show, so it neither waits nor fails.
func (m Manager) Status(status string) { _ = m.send(statusLine(status), unix.MSG_DONTWAIT) }

// Stopping says that the service is on its way out.
func (m Manager) Stopping(status string) {
	_ = m.send("STOPPING=1\n"+statusLine(status), unix.MSG_DONTWAIT)
}

func statusLine(status string) string {
	return "STATUS=" + strings.ToValidUTF8(strings.ReplaceAll(status, "\n", " "), "?") + "\n"
}

func (m Manager) send(state string, flags int) error {
	if m.socket == "" {
		return nil
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Sendto(fd, []byte(state), flags, &unix.SockaddrUnix{Name: m.socket})
}
