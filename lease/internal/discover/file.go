package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
)

// Opened is a lockspace that has its file to itself.
type Opened struct {
	format.Lockspace
	Close func() error
}

// Open opens the lockspace at the start of a file or block device.
func Open(path string, o format.Options) (Opened, error) {
	if err := checkOptions(o); err != nil {
		return Opened{}, err
	}
	mode := blockio.ReadWrite
	if o.ReadOnly {
		mode = blockio.ReadOnly
	}
	opened, err := blockio.Open(path, mode)
	if err != nil {
		return Opened{}, err
	}
	var ls format.Lockspace
	file, err := files.Adopt(opened, path)
	if err == nil {
		ls, err = openFile(file, path, o)
	}
	if err != nil {
		opened.Close()
		return Opened{}, err
	}
	return Opened{ls, file.Close}, nil
}

func openFile(file *files.File, path string, o format.Options) (format.Lockspace, error) {
	if f, err := Examine(file, timeoutOf(o)); err != nil {
		return nil, err
	} else if f != nil {
		f.Path = path
		return native.Open(env.Real{}, []store.Found{*f}, nil, o)
	}
	ls, err := sanlock.Open(env.Real{}, file, o)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	ls.File = file
	return ls, nil
}

// checkOptions passes what some format would.
func checkOptions(o format.Options) error {
	return cmp.Or(native.CheckOptions(o), sanlock.CheckOptions(format.Options{SanlockWatchdogTimeout: o.SanlockWatchdogTimeout}))
}

// isNative tells which format the options ask for, on that many disks.
func isNative(o format.FormatOptions, disks int) (bool, error) {
	switch {
	case o.Format == format.Native || o.Format == "" && o.Align == 0:
		return true, nil
	case o.Format != format.Sanlock && o.Format != "":
		return false, fmt.Errorf("%w: format %q; use %s or %s", errs.ErrInvalid, o.Format, format.Native, format.Sanlock)
	case disks != 1:
		return false, fmt.Errorf("%w: a lockspace in sanlock's format, as any with an alignment is, has one disk", errs.ErrInvalid)
	}
	return false, nil
}

// Format is lease.FormatDisks.
func Format(ctx context.Context, paths []string, name string, o format.FormatOptions) (format.Info, error) {
	if asNative, err := isNative(o, len(paths)); err != nil {
		return format.Info{}, err
	} else if asNative {
		return formatNative(ctx, paths, name, o)
	}
	file, ls, err := formatPath(ctx, paths[0], name, o, format.Options{})
	if err != nil {
		return format.Info{}, err
	}
	defer file.Close()
	if o.NewFile {
		err = file.Publish()
	}
	return ls.Info(), err
}

// Create is lease.Create.
func Create(ctx context.Context, path, name string, f format.FormatOptions, o format.Options, j format.JoinOptions) (Opened, format.Host, error) {
	f.NewFile = true
	if asNative, err := isNative(f, 1); err != nil {
		return Opened{}, nil, err
	} else if asNative {
		return createNative(ctx, path, name, f, o, j)
	}
	file, ls, err := formatPath(ctx, path, name, f, o)
	if err != nil {
		return Opened{}, nil, err
	}
	h, err := joinAndPublish(ctx, ls, file, j, func() (err error) {
		ls.File, err = files.Adopt(file, path)
		return err
	})
	if err != nil {
		return Opened{}, nil, err
	}
	return Opened{ls, ls.File.Close}, h, nil
}

// createNative needs no short cut, since a join takes no time.
func createNative(ctx context.Context, path, name string, f format.FormatOptions, o format.Options, j format.JoinOptions) (Opened, format.Host, error) {
	if err := cmp.Or(checkOptions(o), native.CheckNewJoin(j, o, f)); err != nil {
		return Opened{}, nil, err
	} else if _, err := formatNative(ctx, []string{path}, name, f); err != nil {
		return Opened{}, nil, err
	}
	ls, err := Open(path, o)
	if err != nil {
		return Opened{}, nil, err
	}
	h, err := ls.Join(ctx, j)
	if err != nil {
		return Opened{}, nil, errors.Join(err, ls.Close())
	}
	return ls, h, nil
}

// joinAndPublish calls joined in between. After an error the file is closed and gone.
func joinAndPublish(ctx context.Context, ls *sanlock.Lockspace, file *blockio.File, j format.JoinOptions, joined func() error) (*sanlock.Host, error) {
	h, err := ls.JoinAlone(ctx, j)
	if err == nil {
		if err = joined(); err == nil {
			err = file.Publish()
		}
		if h.Published(); err != nil {
			h.Abandon(err)
		}
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return h, nil
}

func formatPath(ctx context.Context, path, name string, f format.FormatOptions, o format.Options) (*blockio.File, *sanlock.Lockspace, error) {
	err := cmp.Or(
		format.CheckLockspaceName(name),
		sanlock.CheckOptions(format.Options{IOTimeout: f.IOTimeout}),
		sanlock.CheckOptions(o),
	)
	if err != nil {
		return nil, nil, err
	}
	targets, err := OpenTargets([]string{path}, func(string) bool { return f.NewFile })
	if err != nil {
		return nil, nil, err
	}
	file := targets[0].File
	if f.Force {
		err = targets.awaitNativeSilence(ctx, f)
	} else if found := targets[0].Examine(); found.Err == nil {
		err = errHolds(path, found.Label.Name)
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	var ls *sanlock.Lockspace
	if err = sanlock.Format(ctx, env.Real{}, file, file.Reserve, name, f); err == nil {
		ls, err = sanlock.Open(env.Real{}, file, o)
	}
	if err != nil {
		file.Close()
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, ls, nil
}
