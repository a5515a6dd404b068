package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
)

// Open opens the lockspace at the start of a file or block device.
func Open(path string, o format.Options) (*sanlock.Lockspace, error) {
	if err := sanlock.CheckOptions(o); err != nil {
		return nil, err
	}
	mode := blockio.ReadWrite
	if o.ReadOnly {
		mode = blockio.ReadOnly
	}
	file, err := blockio.Open(path, mode)
	if err != nil {
		return nil, err
	}
	ls, err := sanlock.Open(env.Real{}, file, o)
	if err == nil {
		err = adopt(ls, file, path)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return ls, nil
}

func adopt(ls *sanlock.Lockspace, file *blockio.File, path string) (err error) {
	ls.File, err = files.Adopt(file, path)
	return err
}

// Format is lease.Format.
func Format(ctx context.Context, path, name string, o sanlock.FormatOptions) (format.Info, error) {
	file, ls, err := formatPath(ctx, path, name, o, format.Options{})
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
func Create(ctx context.Context, path, name string, f sanlock.FormatOptions, o format.Options, j format.JoinOptions) (*sanlock.Lockspace, *sanlock.Host, error) {
	f.NewFile = true
	file, ls, err := formatPath(ctx, path, name, f, o)
	if err != nil {
		return nil, nil, err
	}
	h, err := joinAndPublish(ctx, ls, file, j, func() error { return adopt(ls, file, path) })
	if err != nil {
		return nil, nil, err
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

func formatPath(ctx context.Context, path, name string, f sanlock.FormatOptions, o format.Options) (*blockio.File, *sanlock.Lockspace, error) {
	err := cmp.Or(
		sanlock.CheckLockspaceName(name),
		sanlock.CheckOptions(format.Options{IOTimeout: f.IOTimeout}),
		sanlock.CheckOptions(o),
	)
	if err != nil {
		return nil, nil, err
	}
	file, err := openToFormat(path, f.NewFile)
	if err != nil {
		return nil, nil, err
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

func openToFormat(path string, newFile bool) (*blockio.File, error) {
	if newFile {
		return blockio.Stage(path)
	}
	file, err := blockio.Open(path, blockio.Exclusive)
	if errors.Is(err, syscall.EBUSY) {
		err = fmt.Errorf("%s: %w: the device is mounted, or part of another device", path, errs.ErrRefused)
	}
	return file, err
}
