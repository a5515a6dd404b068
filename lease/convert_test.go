package lease

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// oldLockspace returns one in either format with a value, a host that has yet to leave, and the last token.
func oldLockspace(t *testing.T, format string) (paths []string, h onFiles, token uint64) {
	t.Helper()
	if format == Native {
		paths = nativeDisks(t, 3)
	} else {
		paths = diskPaths(t, 1)
		_, err := Format(background, paths[0], "jobs", FormatOptions{Format: Sanlock, NewFile: true, IOTimeout: time.Second})
		must(t, err)
	}
	h = joinDisks(t, "old", paths...)
	h.set(t, "empty", "")
	return paths, h, h.set(t, "r", "v")
}

func wantNoLockspace(t *testing.T, paths []string, words string) {
	t.Helper()
	_, err := Discover(background, Sources{Paths: paths}, Options{})
	wantError(t, err, ErrNotLockspace, words)
}

func TestConvertKeepsAllAndRetiresTheOld(t *testing.T) {
	t.Parallel()
	for _, format := range []string{Sanlock, Native} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			from, old, token := oldLockspace(t, format)
			to := diskPaths(t, 3)
			_, err := Convert(background, from, to, ConvertOptions{})
			wantError(t, err, ErrRefused, `("old") is using`)
			must(t, old.Leave())
			_, err = Convert(background, from, to, ConvertOptions{Resources: 1})
			wantError(t, err, ErrFull, "2 names")

			info, err := Convert(background, from, to, ConvertOptions{Hosts: 9, Resources: 100})
			if must(t, err); info.Hosts != 9 || info.Format != Native || info.IOTimeout != time.Second {
				t.Errorf("%+v", info)
			}
			h := joinDisks(t, "new", to...)
			h.wantValue(t, "r", "v")
			if h.wantValue(t, "empty", ""); h.hold(t, "r").Token() <= token {
				t.Error("a token has gone back")
			}
			wantNoLockspace(t, from, "was converted")
			if _, err := old.ls.Join(background, JoinOptions{HostName: "late"}); err == nil {
				t.Error("a host that had the old one open has joined it")
			}
			_, err = Convert(background, from, diskPaths(t, 1), ConvertOptions{})
			wantError(t, err, ErrNotLockspace, "converted already")
			_, err = Convert(background, from, to, ConvertOptions{})
			must(t, err)
		})
	}
}

func TestConvertGivesWayToAHostThatJoinsMeanwhile(t *testing.T) {
	t.Parallel()
	for _, format := range []string{Sanlock, Native} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			from, old, _ := oldLockspace(t, format)
			must(t, old.Leave())
			to := diskPaths(t, 1)
			_, err := Convert(background, from, to, ConvertOptions{Resources: 9, Progress: func(message string) {
				if strings.HasPrefix(message, "copying") {
					old = joinDisks(t, "late", from...)
				}
			}})
			wantError(t, err, ErrRefused, "has joined")
			old.set(t, "r", "later")
			if _, err := os.Stat(to[0]); !errors.Is(err, os.ErrNotExist) {
				t.Errorf("the new file: %v", err)
			}
		})
	}
}

// The image stands for a convert that was killed in its wait, when the old one is retiring.
func TestConvertThatWasCutShortStartsOver(t *testing.T) {
	t.Parallel()
	from, old, _ := oldLockspace(t, Sanlock)
	must(t, old.Leave())
	to, images := diskPaths(t, 1), diskPaths(t, 2)
	ctx, cancel := context.WithCancel(background)
	_, err := Convert(ctx, from, to, ConvertOptions{Resources: 9, Progress: func(message string) {
		if strings.HasPrefix(message, "waiting") {
			copyFile(t, from[0], images[0])
			cancel()
		}
	}})
	wantError(t, err, context.Canceled, "")
	joinDisks(t, "after an interrupt", from...).wantValue(t, "r", "v")

	wantNoLockspace(t, images[:1], "run it again")
	_, err = Convert(background, images[:1], images[1:], ConvertOptions{Resources: 9})
	must(t, err)
	joinDisks(t, "after a kill", images[1]).wantValue(t, "r", "v")
}

func TestOnlyOneOfTwoConvertsGoesOn(t *testing.T) {
	t.Parallel()
	for _, format := range []string{Sanlock, Native} {
		for _, at := range []string{"copying", "waiting"} {
			t.Run(format+" "+at, func(t *testing.T) {
				t.Parallel()
				from, old, _ := oldLockspace(t, format)
				must(t, old.Leave())
				to := diskPaths(t, 1)
				must(t, os.WriteFile(to[0], nil, 0o600))
				var second error
				_, first := Convert(background, from, to, ConvertOptions{Resources: 9, Progress: func(message string) {
					if strings.HasPrefix(message, at) {
						_, second = Convert(background, from, to, ConvertOptions{Resources: 9, Forget: true})
					}
				}})
				if (first == nil) == (second == nil) || !errors.Is(errors.Join(first, second), ErrRefused) {
					t.Errorf("the first gave %v, and the second %v", first, second)
				}
				wantNoLockspace(t, from, "was converted")
				joinDisks(t, "new", to...).wantValue(t, "r", "v")
			})
		}
	}
}

func TestTwoLockspacesAreNotConvertedToOneDisk(t *testing.T) {
	t.Parallel()
	for _, lead := range []time.Duration{time.Second, 3 * time.Second} {
		from, to, results := [][]string{nativeDisks(t, 1), nativeDisks(t, 1)}, diskPaths(t, 1), make([]error, 2)
		must(t, os.WriteFile(to[0], nil, 0o600))
		var both sync.WaitGroup
		for i := range from {
			both.Go(func() {
				time.Sleep(time.Duration(i) * lead)
				_, results[i] = Convert(background, from[i], to, ConvertOptions{Resources: 9})
			})
		}
		both.Wait()
		winner := slices.Index(results, nil)
		if winner < 0 || results[1-winner] == nil {
			t.Fatalf("they gave %v", results)
		}
		joinDisks(t, "old", from[1-winner]...)
		wantNoLockspace(t, from[winner], discoverOne(t, to...).Info().UUID)
	}
}

func TestConvertCountsOnlyTheDisksThatTheLockspaceHasNow(t *testing.T) {
	t.Parallel()
	first, old, _ := oldLockspace(t, Native)
	must(t, old.Leave())
	now := append(diskPaths(t, 2), first[2])
	must(t, discoverOne(t, first...).Replace(background, first[0], now[0], nil))
	must(t, discoverOne(t, now[0], first[1], first[2]).Replace(background, first[1], now[1], nil))
	_, err := Convert(background, first, diskPaths(t, 1), ConvertOptions{Resources: 9})
	wantError(t, err, ErrNotLockspace, "needs 2 of its 3 disks")

	to := diskPaths(t, 1)
	_, err = Convert(background, now[:2], to, ConvertOptions{Resources: 9})
	must(t, err)
	// The third was away, so with it one that is retired is no proof either way.
	_, err = Convert(background, now[1:], diskPaths(t, 1), ConvertOptions{Resources: 9})
	wantError(t, err, ErrNotLockspace, "name them all")
	if _, err = Convert(background, first, diskPaths(t, 1), ConvertOptions{Resources: 9}); err == nil {
		t.Error("the disks that were replaced have given a second copy")
	}
	wantNoLockspace(t, now, "was converted")
	joinDisks(t, "new", to...).wantValue(t, "r", "v")
}

func TestConvertRefusesANameThatWouldBeLost(t *testing.T) {
	t.Parallel()
	from, old, _ := oldLockspace(t, Sanlock)
	old.set(t, "r/s", "")
	must(t, old.Leave())
	_, err := Convert(background, from, diskPaths(t, 1), ConvertOptions{Resources: 9})
	wantError(t, err, ErrInvalid, `"r/s" has a slash`)
}

func TestConvertRefusesAValueThatWouldNotFit(t *testing.T) {
	t.Parallel()
	from, to, o := diskPaths(t, 1), diskPaths(t, 1), small
	o.SectorSize = 4096
	_, err := FormatDisks(background, from, "jobs", o)
	must(t, err)
	old, long := joinDisks(t, "old", from...), strings.Repeat("v", 513)
	old.set(t, "r", long)
	must(t, old.Leave())
	_, err = Convert(background, from, to, ConvertOptions{Resources: 9, SectorSize: 512})
	wantError(t, err, ErrTooLong, `"r" is 513 bytes`)
	_, err = Convert(background, from, to, ConvertOptions{Resources: 9, SectorSize: 4096})
	must(t, err)
	joinDisks(t, "new", to...).wantValue(t, "r", long)
}
