package commands

import (
	"cmp"
	"errors"
	"fmt"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/leasefs/leasefs/cmd/internal/cli/flags"
	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/cmd/internal/storage"
	"github.com/leasefs/leasefs/lease"
	"github.com/urfave/cli/v2"
)

func Forget() *cli.Command {
	return &cli.Command{
		Name:      "forget",
		Usage:     "free the host ID of a machine that is gone for good",
		UsageText: "leasefs forget [options] STORAGE... HOST",
		Description: `HOST is a host ID or a host name, as leasefs status shows them. Run it only once that
machine has been switched off or restarted: a kernel that is merely cut off can still deliver a
write. It watches the host for 8T + W, and refuses at a sign of life. In the native format, the
host ID one above the lockspace's --hosts is that of a forget or a replace that has crashed.

Examples:
  leasefs forget /dev/mapper/shared 3
  leasefs forget /dev/mapper/a /dev/mapper/b /dev/mapper/c 3
  leasefs forget --lockspace jobs /srv/nfs/leases web2-4f1c09aa`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "lockspace", Usage: "the lockspace's `NAME`, if the storage has several"},
			&cli.StringFlag{Name: "sanlock-watchdog-timeout", Usage: "the `W` of sanlock hosts in the lockspace", DefaultText: "60s"},
		},
		Action: runForget,
	}
}

func runForget(c *cli.Context) error {
	const form = "forget takes STORAGE and HOST, as in: leasefs forget /dev/mapper/shared 3"
	args := c.Args().Slice()
	if len(args) < 2 || args[len(args)-1] == "" {
		return exit.Usage(form)
	}
	paths, host := args[:len(args)-1], args[len(args)-1]
	v := flags.Values{Context: c}
	name, options := v.Text("lockspace"), lease.Options{SanlockWatchdogTimeout: v.SanlockTimeout()}
	if err := cmp.Or(v.Err, storage.CheckPaths(paths, form)); err != nil {
		return err
	}
	if err := storage.CheckUnmounted(paths); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	found, err := lease.Discover(ctx, lease.Sources{Paths: paths, Report: plain.Say}, options)
	if err != nil {
		return storage.ExplainMissing(err, paths)
	}
	defer found.Close()
	ls, err := chooseLockspace(found, name)
	if err != nil {
		return err
	}
	hosts, err := hostsCalled(ls, host)
	if err != nil {
		return err
	}
	for _, h := range hosts {
		if err := ls.Forget(ctx, h.ID, plain.Say); errors.Is(err, lease.ErrNoHostID) {
			return exit.With(exit.CannotJoin, strings.TrimPrefix(err.Error(), lease.ErrNoHostID.Error()+": "))
		} else if err != nil {
			return err
		}
		fmt.Printf("host ID %d is free\n", h.ID)
	}
	return nil
}

func chooseLockspace(found *lease.Storage, name string) (*lease.Lockspace, error) {
	var names []string
	var chosen []*lease.Lockspace
	for _, ls := range found.Lockspaces() {
		if names = append(names, strconv.Quote(ls.Info().Name)); name == "" || name == ls.Info().Name {
			chosen = append(chosen, ls)
		}
	}
	switch {
	case len(names) == 0:
		return nil, fmt.Errorf("%s: %w; check the path", found, lease.ErrNotLockspace)
	case len(chosen) != 1:
		return nil, exit.Usage(fmt.Sprintf("%s holds %s; name one with --lockspace", found, strings.Join(names, " and ")))
	}
	return chosen[0], chosen[0].Info().Problem
}

// hostsCalled finds a host by its ID or, failing that, all the IDs that have its name.
func hostsCalled(ls *lease.Lockspace, host string) ([]lease.HostStatus, error) {
	hosts, err := ls.Hosts()
	if err != nil {
		return nil, err
	}
	id, _ := strconv.Atoi(host) // no host has ID 0
	if i := slices.IndexFunc(hosts, func(h lease.HostStatus) bool { return h.ID == id }); i >= 0 {
		return hosts[i : i+1], nil
	}
	if hosts = slices.DeleteFunc(hosts, func(h lease.HostStatus) bool { return h.Name != host }); len(hosts) == 0 {
		return nil, exit.Usage(fmt.Sprintf("lockspace %q has no host with the ID or name %q; leasefs status lists them", ls.Info().Name, host))
	}
	return hosts, nil
}
