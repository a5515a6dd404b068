package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// targetTimeout limits each read of storage that is about to be overwritten.
const targetTimeout = time.Minute

// Target is storage that is about to be overwritten, or a new file.
type Target struct {
	*blockio.File
	Path string
	// made says that the file is ours, and staged that it has yet to get its name.
	made, staged bool
}

// Targets are those of one lockspace.
type Targets []*Target

// OpenTargets stages a file for each path that isNew picks.
func OpenTargets(paths []string, isNew func(path string) bool) (targets Targets, err error) {
	for i, path := range paths {
		t := &Target{Path: path, made: isNew(path)}
		if j := slices.IndexFunc(paths[:i], func(other string) bool { return isSame(path, other) }); j >= 0 {
			err = native.ErrSameDisk(paths[j], path)
		} else if t.staged = t.made; t.staged {
			t.File, err = blockio.Stage(path)
		} else if t.File, err = blockio.Open(path, blockio.Exclusive); errors.Is(err, syscall.EBUSY) {
			err = fmt.Errorf("%s: %w: the device is mounted, or part of another device", path, errs.ErrRefused)
		}
		if err != nil {
			return nil, errors.Join(err, targets.Close())
		}
		targets = append(targets, t)
	}
	return targets, nil
}

// IsMissing reports whether nothing has that path.
func IsMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, os.ErrNotExist)
}

func isSame(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return files.Absolute(a) == files.Absolute(b) || errA == nil && errB == nil && os.SameFile(first, second)
}

// Publish does nothing for storage that has its name.
func (t *Target) Publish() error {
	if !t.staged {
		return nil
	}
	err := t.File.Publish()
	t.staged = err != nil
	return err
}

// IsOurs reports whether its path leads to a file that we have made.
func (t *Target) IsOurs() bool { return t.made && !t.staged }

func (t *Target) native() native.Target {
	return native.Target{Path: files.Absolute(t.Path), Device: t.File, File: t}
}

// Examine reads its label.
func (t *Target) Examine() store.Found { return store.Examine(t.Path, t.File, targetTimeout) }

// CheckBlank looks at its first 4 MiB, and the start of each further one up to size. A
// disk whose filling was cut short passes.
func (t *Target) CheckBlank(size int64) error { return t.checkWiped(size, 0) }

// checkWiped also passes records for the disk with that ID: hosts write some before they see a wipe.
func (t *Target) checkWiped(size int64, disk uint64) error {
	const mib, sample = 1 << 20, 4096
	switch found := t.Examine(); {
	case found.Err == nil && found.Label.Stage == layout.Filling:
		return nil
	case found.Err == nil:
		return errHolds(t.Path, found.Label.Name)
	case found.Magic == sanlock.RetiredMagic:
		return fmt.Errorf("%s: %w: it holds a lockspace that was converted", t.Path, errs.ErrRefused)
	}
	if info, err := os.Stat(t.Path); err == nil && info.Mode().IsRegular() {
		size = info.Size() // a file loses all that it has
	}
	for at, length := int64(0), int64(4*mib); at < size; at, length = (at+length+mib-1)/mib*mib, sample {
		data := make([]byte, min(length, t.Capacity()-at))
		err := t.Read(data, at, targetTimeout)
		for i := 0; i+layout.MinSector <= len(data); i += layout.MinSector {
			if layout.IsFor(layout.Address{Disk: disk, Offset: at + int64(i)}, data[i:]) {
				clear(data[i:][:layout.MinSector])
			}
		}
		if l := ondisk.DecodeLeader(data); at == 0 && l.Magic == ondisk.DeltaMagic {
			return errHolds(t.Path, l.Lockspace)
		} else if i := slices.IndexFunc(data, func(b byte) bool { return b != 0 }); i >= 0 {
			return fmt.Errorf("%s: %w: it has data at byte %d, and must be all zeros", t.Path, errs.ErrRefused, at+int64(i))
		} else if errors.Is(err, blockio.ErrPastEnd) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

func errHolds(path, lockspace string) error {
	return fmt.Errorf("%s: %w: it holds lockspace %q", path, errs.ErrRefused, lockspace)
}

// Close removes the files that were never published.
func (ts Targets) Close() (err error) {
	for _, t := range ts {
		err = errors.Join(err, t.Close())
	}
	return err
}

// Plan checks the options against them, and writes nothing.
func (ts Targets) Plan(name string, o format.FormatOptions) (*native.Plan, error) {
	var targets []native.Target
	for _, t := range ts {
		targets = append(targets, t.native())
	}
	return native.NewPlan(env.Real{}, targets, name, o)
}

// awaitNativeSilence sees to the native lockspaces that are about to be overwritten.
func (ts Targets) awaitNativeSilence(ctx context.Context, o format.FormatOptions) error {
	var disks []store.Found
	for _, t := range ts {
		if f := t.Examine(); f.Err == nil {
			disks = append(disks, f)
		} else if f.Magic == layout.Magic && errors.Is(f.Err, errs.ErrUnsupported) && !o.Forget {
			return fmt.Errorf("%s: %w: its hosts cannot be watched, since it is %v; if none has it mounted, add --forget", t.Path, errs.ErrRefused, f.Err)
		}
	}
	for len(disks) > 0 {
		lockspace := disks[0].Label.Lockspace
		same := slices.DeleteFunc(slices.Clone(disks), func(f store.Found) bool { return f.Label.Lockspace != lockspace })
		if err := native.AwaitSilence(ctx, env.Real{}, same, o.Forget, o.Progress); err != nil {
			return fmt.Errorf("%s: %w", same[0].Path, err)
		}
		disks = slices.DeleteFunc(disks, func(f store.Found) bool { return f.Label.Lockspace == lockspace })
	}
	return nil
}

// formatNative makes a native lockspace.
func formatNative(ctx context.Context, paths []string, name string, o format.FormatOptions) (format.Info, error) {
	if err := cmp.Or(native.CheckDiskCount(len(paths)), format.CheckLockspaceName(name)); err != nil {
		return format.Info{}, err
	} else if len(paths) == 1 && o.NewFile && !IsMissing(paths[0]) {
		return format.Info{}, &os.PathError{Op: "create", Path: paths[0], Err: syscall.EEXIST}
	}
	targets, err := OpenTargets(paths, func(path string) bool { return o.NewFile && (len(paths) == 1 || IsMissing(path)) })
	if err != nil {
		return format.Info{}, err
	}
	defer targets.Close()
	plan, err := targets.Plan(name, o)
	if err == nil && o.Force {
		err = targets.awaitNativeSilence(ctx, o)
	}
	for i := 0; i < len(targets) && err == nil; i++ {
		if t := targets[i]; !o.Force {
			err = t.CheckBlank(plan.Size())
		} else if err = sanlock.AwaitSilence(ctx, env.Real{}, t.File, o); err != nil {
			err = fmt.Errorf("%s: %w", t.Path, err)
		}
	}
	if err != nil {
		return format.Info{}, err
	}
	fill := plan.Fill
	if slices.ContainsFunc(targets, func(t *Target) bool { return !t.staged }) {
		fill = plan.FillContended
	}
	if err := fill(ctx); err != nil {
		return format.Info{}, err
	} else if slices.ContainsFunc(targets, func(t *Target) bool { return t.staged }) {
		return plan.Info(), plan.FinishNewFiles()
	}
	return plan.Info(), plan.Finish(ctx)
}

// Replace is lease.Lockspace.Replace.
func Replace(ctx context.Context, ls *native.Lockspace, old, path string, progress func(string)) error {
	targets, err := OpenTargets([]string{path}, IsMissing)
	if err != nil {
		return err
	}
	defer targets.Close()
	return ls.Replace(ctx, native.Replacement{Old: files.Absolute(old), New: targets[0].native(), CheckBlank: targets[0].checkWiped, Progress: progress})
}
