package rig

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// formatVariable chooses the format of the storage that tests make. Scripts find it there too.
const formatVariable = "LEASEFS_TEST_FORMAT"

// Format returns the one under test: native or sanlock.
func Format() string { return cmp.Or(os.Getenv(formatVariable), "native") }

// ByFormat picks the value for the one under test.
func ByFormat[V any](native, sanlock V) V {
	if Native() {
		return native
	}
	return sanlock
}

// Native reports whether the native format is under test.
func Native() bool { return Format() == "native" }

// SanlockStorage is Storage for a test of that format's bytes or behaviour.
func SanlockStorage(t testing.TB, flags ...string) string {
	t.Helper()
	return Storage(t, append(flags, "--format", "sanlock")...)
}

// SanlockCluster is Cluster likewise.
func SanlockCluster(t testing.TB, count int) []*Host {
	t.Helper()
	NeedRoot(t)
	return Mounts(t, slices.Repeat([]string{SanlockStorage(t)}, count)...)
}

// NativeDisks returns the files of a new lockspace in that format.
func NativeDisks(t testing.TB, count int, flags ...string) (disks []string) {
	t.Helper()
	for dir := Dir(t); len(disks) < count; {
		disks = append(disks, filepath.Join(dir, fmt.Sprint("disk", len(disks))))
	}
	initDisks(t, disks, append([]string{"--format", "native"}, flags...))
	return disks
}

// withFormat completes the flags of a new lockspace. A native file is quick to copy and to list.
func withFormat(path string, flags []string) []string {
	format := Format()
	if i := slices.Index(flags, "--format"); i >= 0 {
		format = flags[i+1]
	}
	defaults := []string{"--format", format}
	if format == "native" && !strings.HasPrefix(path, "/dev/") {
		defaults = append(defaults, "--resources", "200")
	}
	return append(defaults, flags...)
}

// InitNamed is Init for a lockspace with a name of its own.
func InitNamed(t testing.TB, path, name string) {
	t.Helper()
	Leasefs(t, append([]string{"init", "--io-timeout", "1", path, name}, withFormat(path, nil)...)...).Want(0)
}

// unlessTTL returns a default that --ttl would contradict.
func unlessTTL(flags []string, timeout ...string) []string {
	if has(flags, "--ttl") {
		return nil
	}
	return timeout
}

func has(flags []string, name string) bool {
	return slices.ContainsFunc(flags, func(f string) bool { return f == name || strings.HasPrefix(f, name+"=") })
}

// makesLockspaces gives a mount that can make some the format under test.
func makesLockspaces(storage string, flags []string) []string {
	if info, err := os.Stat(storage); has(flags, "--format") || !has(flags, "--create") && (err != nil || !info.IsDir()) {
		return nil
	}
	return withFormat("", nil)
}
