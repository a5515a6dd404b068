package check

import (
	"context"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/discover"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// addNativeFiles checks the native lockspaces among some files, and returns the other files.
func (r *Report) addNativeFiles(ctx context.Context, all []*files.File, o Options) (others []*files.File, err error) {
	var uuids [][16]byte
	disks := map[[16]byte][]store.Found{}
	for _, file := range all {
		switch f, err := discover.Examine(file, time.Minute); {
		case err != nil:
			return nil, err
		case f == nil:
			others = append(others, file)
		case f.Err != nil && (!file.Listed() || errs.IsFlaw(f.Err)):
			return nil, fmt.Errorf("%s: %w", f.Path, f.Err)
		case f.Err != nil && o.Progress != nil:
			o.Progress(fmt.Sprintf("passing over %s: %v", f.Path, f.Err))
		case f.Err == nil:
			if disks[f.Label.UUID] == nil {
				uuids = append(uuids, f.Label.UUID)
			}
			disks[f.Label.UUID] = append(disks[f.Label.UUID], *f)
		}
	}
	for _, uuid := range uuids {
		ls, err := native.Open(env.Real{}, disks[uuid], nil, format.Options{ReadOnly: true})
		if err == nil {
			err = r.addNative(ctx, ls)
		}
		if err != nil {
			return nil, err
		}
	}
	return others, nil
}

// addNative repairs nothing: in that format a sector is written only by its owner.
func (r *Report) addNative(ctx context.Context, ls *native.Lockspace) error {
	findings, resources, err := ls.CheckAll(ctx)
	r.Lockspaces, r.Resources = r.Lockspaces+1, r.Resources+resources
	for _, f := range findings {
		r.Findings = append(r.Findings, Finding{Lockspace: ls.Info().Name, Record: f.Record, Path: f.Path, Offset: f.Offset, Problem: f.Problem, Steps: f.Steps})
	}
	return err
}
