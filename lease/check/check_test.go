package check_test

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease"
	"github.com/leasefs/leasefs/lease/check"
)

// Seconds that are given as a bare number would have a live host taken for dead.
func TestTimeoutsThatNoHostCanHaveAreRefused(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "leases")
	if _, err := lease.Format(t.Context(), path, "jobs", lease.FormatOptions{Format: lease.Sanlock, NewFile: true}); err != nil {
		t.Fatal(err)
	}
	for _, tc := range []struct {
		options check.Options
		want    error
	}{
		{check.Options{}, nil},
		{check.Options{LongestIOTimeout: time.Second, SanlockWatchdogTimeout: time.Second}, nil},
		{check.Options{LongestIOTimeout: 30}, lease.ErrInvalid},
		{check.Options{SanlockWatchdogTimeout: 60}, lease.ErrInvalid},
		{check.Options{SanlockWatchdogTimeout: -time.Minute}, lease.ErrInvalid},
	} {
		if _, err := check.Run(t.Context(), []string{path}, tc.options); !errors.Is(err, tc.want) {
			t.Errorf("%+v: got %v, want %v", tc.options, err, tc.want)
		}
	}
}
