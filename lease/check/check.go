package check

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/discover"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/sanlock/repair"
)

// Options say how to check. With the zero value nothing is written.
type Options struct {
	// Save, if set, asks for repairs. It gets each sector before that is replaced,
	// and must make it durable. An error ends the run.
	Save func(path string, offset int64, old []byte) error
	// HighestToken, if set, is at least the last token of every resource whose
	// records no longer tell it. Without it they are not repaired.
	HighestToken *uint64
	// LongestIOTimeout is at least the T of every host whose slot no longer tells
	// it. Without it those slots are not repaired.
	LongestIOTimeout time.Duration
	// SanlockWatchdogTimeout is the W of hosts that publish none. The default is 60 seconds.
	SanlockWatchdogTimeout time.Duration
	// Progress, if set, is told about a wait before it begins.
	Progress func(message string)
}

// Finding is one record that is wrong. Its texts are for people, and may have any bytes.
type Finding struct {
	Lockspace, Record string
	Path              string
	Offset            int64
	Problem           string
	// Done is what the repair did. If it is empty, Steps says what to do.
	Done, Steps string
}

// Report is what was checked, and what was found.
type Report struct {
	Lockspaces, Resources int
	Findings              []Finding
}

// Run checks the files, block devices and directories at the paths. After an
// error the report still tells what was done. A timeout that is set must be at
// least a second, or the error is lease.ErrInvalid.
func Run(ctx context.Context, paths []string, o Options) (Report, error) {
	for _, d := range []time.Duration{o.LongestIOTimeout, o.SanlockWatchdogTimeout} {
		if d != 0 && d < time.Second {
			return Report{}, fmt.Errorf("%w: a timeout is %v; no host has one below a second", errs.ErrInvalid, d)
		}
	}
	if storage, err := discover.Several(paths); err != nil {
		return Report{}, err
	} else if storage != nil {
		defer storage.Close()
		var r Report
		err := r.addNative(ctx, storage.Lockspaces()[0].(*native.Lockspace))
		return r, err
	}
	set := files.NewSet(o.Save == nil, time.Minute)
	defer set.Close()
	for _, path := range paths {
		if err := set.Add(path); err != nil {
			return Report{}, err
		}
	}
	listing := set.List()
	if listing.Trouble != nil {
		return Report{}, listing.Trouble
	}
	for _, err := range listing.Skipped {
		if o.Progress != nil {
			o.Progress("passing over a file: " + err.Error())
		}
	}
	var r Report
	others, err := r.addNativeFiles(ctx, listing.Files, o)
	if err != nil || len(others) == 0 && r.Lockspaces > 0 {
		return r, err
	}
	var volumes []repair.Volume
	for _, f := range others {
		if f.Denied != nil {
			return r, f.Denied
		}
		volumes = append(volumes, repair.Volume{Path: f.Path(), Device: f})
	}
	found, err := repair.Run(ctx, env.Real{}, volumes, repair.Options(o))
	if errors.Is(err, errs.ErrNotLockspace) && found.Lockspaces == 0 && r.Lockspaces > 0 {
		return r, nil
	}
	r.Lockspaces, r.Resources = r.Lockspaces+found.Lockspaces, r.Resources+found.Resources
	for _, f := range found.Findings {
		r.Findings = append(r.Findings, Finding(f))
	}
	return r, err
}
