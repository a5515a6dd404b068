package commands

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/cli/flags"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/job"
	"github.com/leasefs/leasefs/cmd/internal/page"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/cmd/internal/status"
	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
	"github.com/urfave/cli/v2"
)

func Pin() *cli.Command {
	return &cli.Command{
		Name:      "pin",
		Usage:     "take a lease for this host, and keep it through unmounts, crashes and reboots",
		UsageText: "leasefs pin [options] FILE",
		Description: `Waits for the lease, and keeps it with no process until leasefs unpin. Pinning twice is
harmless. If it is killed or fails, the pin may be there or not; run either command again.

Examples:
  leasefs pin --slots 2 --note "kernel upgrade" /mnt/leases/jobs/reboot && reboot
  leasefs pin -n /mnt/leases/jobs/maintenance`,
		Flags:  waitingFlags(),
		Action: runPin,
	}
}

// oneFile returns the argument of a command that takes only that.
func oneFile(c *cli.Context) (string, error) {
	if c.NArg() != 1 || c.Args().First() == "" {
		return "", exit.Usage(fmt.Sprintf("%s takes one FILE, as in: leasefs %[1]s /mnt/leases/jobs/backup", c.Command.Name))
	}
	return c.Args().First(), nil
}

func runPin(c *cli.Context) error {
	v := flags.Values{Context: c}
	w := readWaiting(&v)
	path, err := oneFile(c)
	if err = cmp.Or(err, v.Err, w.terms.Check(lease.Info{Format: lease.Native})); err != nil {
		return err
	}
	file, err := job.Open(path, syscall.O_CREAT)
	if err != nil {
		return err
	}
	defer file.Close()
	var timeout time.Duration
	if w.terms.NoWait = w.limit != nil && *w.limit == 0; w.limit != nil && *w.limit != 0 {
		timeout = max(*w.limit, job.LeastWait)
	}
	if err = fs.Pin(int(file.Fd()), w.terms, timeout); errors.Is(err, syscall.EAGAIN) {
		text, _ := page.Read(int(file.Fd())) // it only adds to the message
		return exitHeld(w.heldStatus, fmt.Errorf("%q is held by %s", path, job.DescribeHolders(text)))
	} else if err != nil {
		return fmt.Errorf("%q: %w", path, err)
	}
	return nil
}

func Unpin() *cli.Command {
	return &cli.Command{
		Name:      "unpin",
		Usage:     "give up a lease that was pinned",
		UsageText: "leasefs unpin [--force [--host NAME]] FILE",
		Description: `Removes this host's pin, and does nothing if it has none. With --force it removes any
host's, which is not told: be sure that its work is over.

Examples:
  leasefs unpin /mnt/leases/jobs/reboot
  leasefs unpin --force --host web2-4f1c09aa /mnt/leases/jobs/reboot`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "force", Aliases: []string{"f"}, Usage: "remove the pin, whichever host has it", DisableDefaultText: true},
			&cli.StringFlag{Name: "host", Usage: "with --force and several pins: the `NAME` of the host, as leasefs status shows it"},
		},
		Action: runUnpin,
	}
}

func runUnpin(c *cli.Context) error {
	v := flags.Values{Context: c}
	host := v.Text("host")
	path, err := oneFile(c)
	if err = cmp.Or(err, v.Err); err != nil {
		return err
	} else if host != "" && !c.Bool("force") {
		return exit.Usage("--host goes with --force")
	}
	file, err := job.Open(path, 0)
	if errors.Is(err, os.ErrNotExist) {
		plain.Say(fmt.Sprintf("%q does not exist, and so has no pin", path))
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	pinners, err := pinnersOf(file)
	if err == nil && c.Bool("force") {
		host, err = choosePinner(pinners, host)
	}
	if err != nil {
		return fmt.Errorf("%q: %w", path, err)
	}
	removed, err := fs.Unpin(int(file.Fd()), plain.Original(host))
	switch {
	case err != nil:
		return fmt.Errorf("%q: %w", path, err)
	case !removed && len(pinners) > 0 && host == "":
		plain.Say(fmt.Sprintf("this host has not pinned %q, but %s has; --force removes that", path, strings.Join(pinners, " and ")))
	case removed && host != "":
		plain.Say(fmt.Sprintf("removed the pin of %s", host))
	}
	return nil
}

func pinnersOf(file *os.File) (names []string, err error) {
	r, err := status.OfResource(file)
	for _, pin := range r.Pins {
		names = append(names, pin.HostName)
	}
	return names, err
}

// choosePinner never takes several: that would let in more than the slots were to.
func choosePinner(pinners []string, named string) (string, error) {
	switch {
	case len(pinners) == 0 || slices.Contains(pinners, named):
		return named, nil
	case len(pinners) == 1 && named == "":
		return pinners[0], nil
	}
	return "", fmt.Errorf("%w: it is pinned by %s; name one with --host", lease.ErrInvalid, strings.Join(pinners, " and "))
}
