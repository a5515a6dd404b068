package blockio

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const beneathCure = "use a device that reaches the shared disk without it"

// disk is a whole block device, as sysfs has it.
type disk struct{ dir string }

func (d disk) name() string { return filepath.Base(d.dir) }

func (d disk) has(entry string) bool {
	_, err := os.Stat(d.dir + "/" + entry)
	return err == nil
}

// attribute is empty if there is none.
func (d disk) attribute(name string) string {
	text, _ := os.ReadFile(d.dir + "/" + name)
	return strings.TrimSuffix(string(text), "\n")
}

func (d disk) number() uint64 {
	var major, minor uint32
	_, _ = fmt.Sscanf(d.attribute("dev"), "%d:%d", &major, &minor) // no device is 0:0
	return unix.Mkdev(major, minor)
}

// parts returns links to the devices that it is built on.
func (d disk) parts() (links []string) {
	entries, _ := os.ReadDir(d.dir + "/slaves")
	for _, e := range entries {
		links = append(links, d.dir+"/slaves/"+e.Name())
	}
	return links
}

// vetDevice judges a block device and all that it is built on. fd has it open, or is noFD.
func (m machine) vetDevice(device uint64, fd int) error {
	return m.vetStack(fmt.Sprintf("%s/dev/block/%d:%d", m.sys, unix.Major(device), unix.Minor(device)), fd)
}

func (m machine) vetStack(link string, fd int) error {
	dir, err := filepath.EvalSymlinks(link)
	if err != nil {
		return refusal(fmt.Sprintf("nothing tells whether this host caches the device (%v)", err), "mount sysfs on /sys")
	}
	d := disk{dir}
	if d.has("partition") {
		d.dir = filepath.Dir(dir)
	}
	switch {
	case d.has("loop"):
		return m.vetLoop(d, fd)
	case strings.HasPrefix(d.name(), "bcache"):
		return refusal(d.name()+" is a bcache device, whose cache other hosts do not see", beneathCure)
	case d.has("md/stripe_cache_size"):
		return refusal(d.name()+" is a RAID array with parity, whose stripe cache other hosts do not see", beneathCure)
	case d.has("dm"):
		if err := m.vetMapped(d); err != nil {
			return err
		}
	}
	for _, part := range d.parts() {
		if err := m.vetStack(part, noFD); err != nil {
			return err
		}
	}
	return nil
}
