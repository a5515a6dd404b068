// Package discover goes from paths to lockspaces: it opens or makes one file, or scans
// files, devices and directories, and follows what they hold as that comes and goes.
package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Sources say where to look.
type Sources struct {
	Paths                 []string
	Lockspaces, Resources []Given
	Report                func(message string)
}

// Storage is the lockspaces that some sources hold. Package lease documents its methods.
type Storage struct {
	options format.Options
	sources Sources
	files   *files.Set
	given   givenAreas
	several bool // the paths are the disks of one native lockspace, which looks after them

	// ctx ends scans when the storage is closed.
	ctx  context.Context
	stop context.CancelFunc
	// Looking for new files does not wait for a scan of the old ones.
	glance, survey files.Repeater
	scanSlots      chan struct{}

	merging sync.Mutex // held while spaces is made anew, which can take I/O
	mu      sync.Mutex
	volumes []*volume
	changed bool // volumes has, since spaces was made
	spaces  []format.Lockspace
	made    map[*files.File]*sanlock.Lockspace // by Create, and not yet in spaces
	trouble error                              // with listing the paths
	told    map[string]bool                    // the troubles last reported
}

func Discover(ctx context.Context, sources Sources, o format.Options) (_ *Storage, err error) {
	if err := checkOptions(o); err != nil {
		return nil, err
	}
	s := newStorage(sources, o)
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if err := s.openSeveral(); err != nil {
		return nil, err
	} else if s.several {
		return s, nil
	}
	for _, path := range sources.Paths {
		if err := s.files.Add(path); err != nil {
			return nil, err
		}
	}
	if err := s.openGiven(); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, s.stop)()
	if trouble := s.Rescan(); ctx.Err() != nil || trouble != nil && len(s.Lockspaces()) == 0 {
		return nil, cmp.Or(context.Cause(ctx), trouble)
	}
	if err := s.checkNamed(); err != nil {
		return nil, err
	}
	return s, nil
}

func newStorage(sources Sources, o format.Options) *Storage {
	s := &Storage{options: o, sources: sources, scanSlots: make(chan struct{}, parallelScans), made: map[*files.File]*sanlock.Lockspace{}}
	s.files = files.NewSet(o.ReadOnly, s.timeout())
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

func (s *Storage) timeout() time.Duration { return timeoutOf(s.options) }

func timeoutOf(o format.Options) time.Duration {
	return max(cmp.Or(o.IOTimeout, sanlock.DefaultIOTimeout), time.Second)
}

func (s *Storage) Close() error {
	s.stop()
	return s.files.Close()
}

func (s *Storage) String() string {
	paths := slices.Clone(s.sources.Paths)
	for _, l := range s.sources.Lockspaces {
		paths = append(paths, l.Disks[0].Path)
	}
	for i := range paths {
		paths[i] = files.Absolute(paths[i])
	}
	return strings.Join(slices.Compact(paths), ",")
}

func (s *Storage) Lockspaces() []format.Lockspace {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.spaces)
}

func (s *Storage) Rescan() error {
	<-s.survey.Start(func() { s.refresh(true) })
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.trouble
	for _, v := range s.volumes {
		if err = cmp.Or(err, v.trouble); !v.scanned && v.slow {
			err = cmp.Or(err, fmt.Errorf("%s is still being scanned", v.file.Path()))
		}
	}
	return err
}

func (s *Storage) Relist() { <-s.glance.Start(func() { s.refresh(false) }) }

const (
	watchInterval = time.Second
	// watchRest is how many times as long as a look took to wait before the next.
	watchRest = 100
)

func (s *Storage) Watch(ctx context.Context, looked func()) {
	repeat := func(r *files.Repeater, all bool, longest time.Duration) {
		for rest := watchInterval; ; {
			select {
			case <-time.After(rest):
			case <-ctx.Done():
				return
			}
			began := time.Now()
			select {
			case <-r.Start(func() { s.refresh(all) }):
			case <-ctx.Done():
				return
			}
			rest = min(max(watchInterval, watchRest*time.Since(began)), longest)
			looked()
		}
	}
	var loops sync.WaitGroup
	loops.Go(func() { repeat(&s.glance, false, 5*time.Second) })
	repeat(&s.survey, true, time.Minute)
	loops.Wait()
}

// refresh lists the paths, scans the new files or all, and groups what they hold.
func (s *Storage) refresh(all bool) {
	if s.several {
		return
	}
	listing := s.list()
	s.scanDue(all)
	s.merge(all)
	s.tellTroubles(listing)
}

// list makes volumes follow the files.
func (s *Storage) list() files.Listing {
	s.files.List()
	s.mu.Lock()
	defer s.mu.Unlock()
	listing := s.files.Last() // not older than what a concurrent call has applied
	old := make(map[*files.File]*volume, len(s.volumes))
	for _, v := range s.volumes {
		old[v.file] = v
	}
	var volumes []*volume
	add := func(f *files.File, whole bool) {
		v := cmp.Or(old[f], &volume{file: f})
		s.changed = s.changed || v.whole != whole
		v.whole, volumes = whole, append(volumes, v)
	}
	for _, f := range listing.Files {
		add(f, true)
	}
	for _, f := range s.given.files {
		if !slices.Contains(listing.Files, f) {
			add(f, false)
		}
	}
	s.changed = s.changed || !slices.Equal(volumes, s.volumes)
	s.volumes, s.trouble = volumes, listing.Trouble
	return listing
}

// tellTroubles reports each trouble once, for as long as it lasts.
func (s *Storage) tellTroubles(listing files.Listing) {
	troubles := map[string]bool{}
	var news []string
	s.mu.Lock()
	note := func(key, text string, err error) {
		if err == nil || errors.Is(err, context.Canceled) {
			return
		}
		if !s.told[key] && !troubles[key] {
			news = append(news, fmt.Sprintf(text, err))
		}
		troubles[key] = true
	}
	note("", "cannot list the storage; going by what was last seen: %v", listing.Trouble)
	for _, err := range listing.Skipped {
		note(err.Error(), "passing over a file: %v", err)
	}
	for _, v := range s.volumes {
		note(v.file.Path(), "cannot scan all of the storage; going by what was last seen: %v", v.trouble)
		if v.native != nil && (v.file.Listed() || len(s.spaces) > 0) {
			note("label of "+v.file.Path(), "passing over "+strings.ReplaceAll(v.file.Path(), "%", "%%")+": %v", v.native.Err)
		}
		if err := v.file.Unsafe(); err != nil {
			note(err.Error(), "only reading a file: %v", err)
		}
	}
	s.told = troubles
	s.mu.Unlock()
	for _, message := range news {
		s.Report(message)
	}
}

// Report passes a message on to whoever wants them.
func (s *Storage) Report(message string) {
	if s.sources.Report != nil && s.ctx.Err() == nil {
		s.sources.Report(ondisk.Printable(message))
	}
}

// Owns reports whether a device is one of the storage's files.
func (s *Storage) Owns(dev blockio.Device) bool { return s.files.Owns(dev) }

// CloseIfGone closes the file of a lockspace that is no longer in its directory.
func (s *Storage) CloseIfGone(ls format.Lockspace) error {
	var file *files.File
	switch ls := ls.(type) {
	case *sanlock.Lockspace:
		file = ls.File
	case *native.Lockspace:
		file = ls.File()
	}
	if file == nil || !file.Listed() || slices.Contains(s.files.Last().Files, file) {
		return nil
	}
	return file.Close()
}
