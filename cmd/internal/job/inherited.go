package job

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// The names have neither "leasefs" nor the command in them, so that a pkill
	// of either leaves the helpers to do their job.
	backstopName   = "lease-backstop"
	supervisorName = "lease-keeper"

	inheritedFormat = "lease=%d,link=%d,group=%d"

	// firstFD is above the descriptors that shell scripts name.
	firstFD = 100
)

// inherited is what the helpers are started with.
type inherited struct {
	lease, link int // descriptors
	group       int // the job's process group, or 0 for a new one
}

// inheritable returns a copy of a descriptor for a child. It takes a free number,
// so the command gets all those that we were given.
func inheritable(fd int) (int, error) {
	high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD, firstFD)
	if err != nil {
		return unix.Dup(fd)
	}
	return high, nil
}

func (inh inherited) start(name string, group int, env []string) (pid int, err error) {
	return syscall.ForkExec("/proc/self/exe", []string{name, fmt.Sprintf(inheritedFormat, inh.lease, inh.link, inh.group)},
		&syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true, Pgid: group}})
}
