package daemon

import (
	"fmt"
	"os"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

const notifyVariable = "NOTIFY_SOCKET"

// NotifyReady lets the services that need this one start.
func NotifyReady(status string) error {
	if _, err := systemd.SdNotify(false, systemd.SdNotifyReady+"\n"+statusLine(status)); err != nil {
		return fmt.Errorf("telling the service manager at %s=%s: %w", notifyVariable, os.Getenv(notifyVariable), err)
	}
	return nil
}

// NotifyStatus says what is being waited for. Like NotifyStopping it is only for show, so it does not fail.
func NotifyStatus(status string) { _, _ = systemd.SdNotify(false, statusLine(status)) }

// NotifyStopping says that the service is on its way out.
func NotifyStopping(status string) {
	_, _ = systemd.SdNotify(false, systemd.SdNotifyStopping+"\n"+statusLine(status))
}

func statusLine(status string) string {
	return "STATUS=" + strings.ToValidUTF8(strings.ReplaceAll(status, "\n", " "), "?") + "\n"
}
