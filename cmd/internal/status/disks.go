package status

import (
	"path/filepath"

	"github.com/leasefs/leasefs/cmd/internal/page"
	"github.com/leasefs/leasefs/cmd/internal/plain"
)

// Mounted is where a mount has a lockspace. The paths can be opened, but not printed.
type Mounted struct {
	UUID, Format   string
	Disks, Working []string
}

// ReadMounted asks a lockspace's directory.
func ReadMounted(dir string) (Mounted, error) {
	p, err := readFile(filepath.Join(dir, ".status"))
	m := Mounted{UUID: p.Get("uuid"), Format: p.Get("format")}
	for _, d := range parseDisks(p.Page) {
		if m.Disks = append(m.Disks, plain.Original(d.Path)); d.State == diskOK {
			m.Working = append(m.Working, plain.Original(d.Path))
		}
	}
	return m, err
}

func parseDisks(p page.Page) []Disk {
	disks := []Disk{}
	for _, line := range p {
		if f := fields(line.Value, 2); line.Label == "disk" {
			disks = append(disks, Disk{Path: f[1], State: f[0]})
		} else if line.Label == "disk_problem" && len(disks) > 0 {
			disks[len(disks)-1].Problem = &line.Value
		}
	}
	return disks
}
