package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// batch is how many cycles one contender runs before the other gets its turn.
const batch = 20

// BenchmarkUncontendedCycle compares taking and releasing a free lease, each on
// its own default format. scripts/bench runs it.
func BenchmarkUncontendedCycle(b *testing.B) {
	theirs := sanlockCycles(b)
	storage := writtenFile(b)
	rig.Init(b, storage)
	path := rig.Mount(b, storage).Path("r")
	var viaOpen, viaFlock, viaSanlock, bare []time.Duration
	floor := bareCycle(b)
	for b.Loop() {
		viaOpen = append(viaOpen, cycles(b, func() error { return tryOpen(path, syscall.O_WRONLY|syscall.O_CREAT) })...)
		viaFlock = append(viaFlock, cycles(b, func() error {
			fd, err := syscall.Open(path, syscall.O_RDONLY, 0)
			if err != nil {
				return err
			}
			defer syscall.Close(fd)
			return syscall.Flock(fd, syscall.LOCK_EX)
		})...)
		_ = rig.Read(path) // waits for the last release
		bare = append(bare, cycles(b, floor)...)
		viaSanlock = append(viaSanlock, theirs()...)
	}
	b.ReportMetric(0, "ns/op")
	fmt.Printf("%-28s %10s %10s %16s\n", fmt.Sprint(len(viaOpen), " cycles each"), "median", "p99", "sanlock / this")
	for _, row := range []struct {
		name  string
		times []time.Duration
	}{{"leasefs open, close", viaOpen}, {"leasefs open, flock, close", viaFlock}, {"sanlock acquire, release", viaSanlock}, {"leasefs's I/Os, bare", bare}} {
		median := percentile(row.times, 50)
		fmt.Printf("%-28s %10v %10v %16.1f\n", row.name, median, percentile(row.times, 99), float64(percentile(viaSanlock, 50))/float64(median))
	}
}

// bareCycle returns the reads and writes of one cycle, with nothing around them.
func bareCycle(b *testing.B) func() error {
	const scan, sector, write = 66 * 512, 512, 0
	fd, err := syscall.Open(writtenFile(b), syscall.O_RDWR|syscall.O_DIRECT|syscall.O_DSYNC, 0)
	rig.Must(b, err)
	buf, err := syscall.Mmap(-1, 0, scan, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	rig.Must(b, err)
	b.Cleanup(func() { rig.Must(b, errors.Join(syscall.Close(fd), syscall.Munmap(buf))) })
	return func() (err error) {
		for _, size := range []int{scan, sector, write, scan, write, scan / 2, write, write} {
			if size == write {
				_, err = syscall.Pwrite(fd, buf[:sector], 0)
			} else {
				_, err = syscall.Pread(fd, buf[:size], 0)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

// cycles times calls back to back. Each waits for the release of the one before,
// so all but the first pay for exactly one release.
func cycles(b *testing.B, cycle func() error) []time.Duration {
	var times []time.Duration
	for range batch + 1 {
		began := time.Now()
		rig.Must(b, cycle())
		times = append(times, time.Since(began))
	}
	return times[1:]
}

func percentile(times []time.Duration, p int) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)*p/100].Round(time.Microsecond)
}

// writtenFile has no holes, which would make large reads look fast.
func writtenFile(b *testing.B) string {
	path := filepath.Join(rig.Dir(b), "leases.img")
	rig.Run(b, "dd", "if=/dev/zero", "of="+path, "bs=1M", "count=8", "oflag=direct", "conv=fsync")
	return path
}

// sanlockCycles returns a function that times one batch through sanlock's library.
func sanlockCycles(b *testing.B) func() []time.Duration {
	driver := os.Getenv("LEASEFS_SANLOCK_CYCLES")
	rig.Need(b, driver != "", "the sanlock driver that scripts/bench builds")
	storage, sanlock := writtenFile(b), rig.StartSanlock(b, "bench")
	resource := fmt.Sprintf("ls:r:%s:%d", storage, mib)
	sanlock.Start(`sanlock direct init -s "ls:0:$1:0" -o 1 && sanlock direct init -r "$2" &&
		sanlock client add_lockspace -s "ls:1:$1:0" -o 1`, storage, resource).Want(0)

	cmd := exec.Command(driver, resource)
	cmd.Env, cmd.Stderr = sanlock.Env, os.Stderr
	in, err := cmd.StdinPipe()
	rig.Must(b, err)
	out, err := cmd.StdoutPipe()
	rig.Must(b, err)
	rig.Must(b, cmd.Start())
	b.Cleanup(func() {
		in.Close()
		rig.Must(b, cmd.Wait())
	})
	lines := bufio.NewReader(out)
	return func() []time.Duration {
		_, err := fmt.Fprintln(in, batch)
		times := make([]time.Duration, batch)
		for i := 0; i < batch && err == nil; i++ {
			_, err = fmt.Fscanln(lines, &times[i])
		}
		rig.Must(b, err)
		return times
	}
}
