package commands

import (
	"context"
	"fmt"
	"os/signal"
	"syscall"
)

// resumable runs work that a signal ends in good order. A second signal does not
// wait for that, since a disk may hang. remedy is for whoever sent the first.
func resumable(parent context.Context, remedy string, work func(context.Context) error) error {
	ctx, stop := signal.NotifyContext(parent, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop)
	err := work(ctx)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w; %s", err, remedy)
	}
	return err
}
