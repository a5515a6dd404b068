package sanlock

import (
	"strings"
	"testing"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/format"
)

// emulating is a disk with 4096-byte sectors that offers 512-byte ones.
type emulating struct {
	blockio.Device
	size int64
}

func (emulating) SectorSize() int         { return 512 }
func (emulating) PhysicalSectorSize() int { return 4096 }
func (d emulating) Capacity() int64       { return d.size }

func TestHostsShareNoPhysicalSectorUnasked(t *testing.T) {
	for _, tc := range []struct {
		size    int64
		options format.FormatOptions
		want    string
	}{
		{32 << 20, format.FormatOptions{}, "4096/8M"},
		{32 << 20, format.FormatOptions{SectorSize: 512}, "512/1M"},
		{4 << 20, format.FormatOptions{}, "--align 1M"},
		{4 << 20, format.FormatOptions{Align: 1 << 20}, "4096/1M"},
		{3 << 20, format.FormatOptions{}, "less than 4194304, so use a larger device"},
	} {
		g, _, err := resolve(env.Real{}, emulating{size: tc.size}, tc.options)
		got := g.String()
		if err != nil {
			got = err.Error()
		}
		if !strings.HasSuffix(got, tc.want) {
			t.Errorf("%d bytes, %+v: got %q, want %q", tc.size, tc.options, got, tc.want)
		}
	}
}
