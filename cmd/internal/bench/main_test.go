// Package bench measures leasefs beside sanlock, etcd and the bare I/O.
// scripts/bench builds what it needs and runs it.
//
// A missed target is printed, and is no failure: the machine may be busy. A row
// fails only if it cannot be measured, or its cycles did not reach the disk.
package bench

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

var (
	chosenRows  = flag.String("rows", "", "the rows to measure, with spaces between them; all by default")
	plotFile    = flag.String("plot", "", "draw the results in this SVG file")
	driverPath  = flag.String("driver", "", "testdata/driver.c, compiled")
	sanlockPath = flag.String("sanlock", "", "the program itself: a wrapper would be timed with it")
	libraries   = flag.String("libraries", "", "the directory of sanlock's libraries")
)

func TestMain(m *testing.M) {
	if flag.Parse(); flag.Lookup("test.bench").Value.String() == "" {
		os.Exit(m.Run()) // the tests need no leasefs
	}
	os.Exit(rig.Main(m))
}

type row struct {
	name, title string
	measure     func(*testing.B, *report)
}

func rows() []row {
	return []row{
		{"cycle", "uncontended cycle, on a file", cycleOnFile},
		{"loop", "uncontended cycle, on a loop device", cycleOnLoop},
		{"far", "uncontended cycle, with 1 ms added to each I/O", cycleFarAway},
		{"disks", "uncontended cycle, on several disks", severalDisks},
		{"shared", "shared cycle", sharedCycle},
		{"shell", "a command that runs true under a lease", shellCommand},
		{"contention", "8 hosts on one resource, 200 µs holds", contention},
		{"hosts32", "32 hosts against 8", manyHosts},
		{"parallel", "64 resources at once", parallel},
		{"takeover", "takeover from a host that is cut off", takeover},
		{"waiting", "a host waiting for a held lease", waiting},
		{"create", "creating a resource", creation},
		{"scale", "100,000 resources against 1,000", scale},
		{"held", "1,000 leases held and 1,000 waiters", held},
	}
}

// BenchmarkRows times itself, so it is run with -benchtime 1x.
func BenchmarkRows(b *testing.B) {
	var names []string
	for _, row := range rows() {
		names = append(names, row.name)
	}
	chosen := strings.Fields(*chosenRows)
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			b.Fatalf("there is no row %q; the rows are %s", name, strings.Join(names, " "))
		}
	}
	rig.NeedRoot(b)
	rig.Need(b, *driverPath != "", "the driver that scripts/bench builds")
	machine := describeMachine(b)
	fmt.Println(machine)
	var reports []*report
	for _, row := range rows() {
		if len(chosen) > 0 && !slices.Contains(chosen, row.name) {
			continue
		}
		r, began := &report{name: row.name, title: row.title}, time.Now()
		if b.Run(row.name, func(b *testing.B) { row.measure(b, r) }) {
			fmt.Printf("\n%s: %s (%v)\n%s", r.name, r.title, time.Since(began).Round(time.Second), r)
			reports = append(reports, r)
		}
	}
	fmt.Print("\n", summary(reports))
	if *plotFile != "" && !b.Failed() {
		rig.Must(b, os.WriteFile(*plotFile, []byte(plot(machine, reports)), 0o644))
	}
}

func describeMachine(b *testing.B) string {
	model := "CPU"
	if m := regexp.MustCompile(`model name\s*: (.*)`).FindStringSubmatch(rig.Read("/proc/cpuinfo")); m != nil {
		model = m[1]
	}
	load, _, _ := strings.Cut(rig.Read("/proc/loadavg"), " ")
	fileSystem := rig.Run(b, "findmnt", "--noheadings", "--first-only", "--output", "FSTYPE", "--target", rig.Dir(b))
	version := rig.Run(b, "sanlock", "version")
	return fmt.Sprintf("%d × %s, Linux %s, %s, sanlock %s, load %s at the start", runtime.NumCPU(), model, rig.Run(b, "uname", "-r"), fileSystem, version, load)
}
