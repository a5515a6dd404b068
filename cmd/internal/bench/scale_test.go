package bench

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// waiting counts all that a waiting host reads beyond what an idle one does,
// so its looks at the holder's slot count too.
func waiting(b *testing.B, r *report) {
	hosts := countedHosts(b, writtenFile(b, 2), 4)
	holder, idle, waiters := hosts[0], hosts[1], []int{1, 50}
	startHolders(b, []string{holder.Path("r0"), holder.Path("r1")})
	var reads [2]int
	for i, count := range waiters {
		reads[i], _ = hosts[2+i].ios()
		startWaiters(b, slices.Repeat([]string{hosts[2+i].Path(fmt.Sprint("r", i))}, count))
	}
	idleBefore, _ := idle.ios()
	time.Sleep(time.Minute)
	idleAfter, _ := idle.ios()
	for i, count := range waiters {
		after, _ := hosts[2+i].ios()
		r.atMost(fmt.Sprintf("reads a second, local waiters: %d", count), float64(after-reads[i]-(idleAfter-idleBefore))/60, 20)
	}
	r.figure("an idle host's, which are left out", float64(idleAfter-idleBefore)/60)
}

func held(b *testing.B, r *report) {
	const count, window = 1000, 4 * time.Second
	hosts := countedHosts(b, rig.Blank(b, (4+count)*mib), 2)
	busy, idle := hosts[0], hosts[1]
	var paths []string
	for i := range count {
		paths = append(paths, busy.Path(fmt.Sprint("r", i)))
	}
	startHolders(b, paths)
	startWaiters(b, paths)
	time.Sleep(time.Second) // a waiter may still be looking its name up

	surplus := func() int {
		reads, writes := busy.ios()
		idleReads, idleWrites := idle.ios()
		return reads + writes - idleReads - idleWrites
	}
	before, resident := surplus(), 0.0
	for began := time.Now(); time.Since(began) < window; time.Sleep(window / 20) {
		resident = max(resident, residentMB(b, busy.PID)+residentMB(b, busy.Guard()))
	}
	r.atMost("daemon and guard, MB resident", resident, 60)
	// The two mounts renew out of step, so either can be one renewal ahead.
	limit := renewalIOs + verifyIOs*(2*window.Seconds()+1)
	r.atMost(fmt.Sprintf("I/Os in %v beyond an idle mount's", window), float64(surplus()-before), limit)
}

// renewalIOs is what a loop device counts for one renewal: a read, a write and its flush.
const renewalIOs = 3

// verifyIOs is what a host with many holds reads twice a second: the slots, and 16 resources with their entries.
const verifyIOs = 1 + 2*16

func residentMB(b *testing.B, pid int) float64 {
	var size, pages int
	_, err := fmt.Sscan(rig.Read(fmt.Sprintf("/proc/%d/statm", pid)), &size, &pages)
	rig.Must(b, err)
	return float64(pages*os.Getpagesize()) / 1e6
}

// filled is a lockspace and how many resources it has. Nothing here takes a lease.
type filled struct {
	lookedUp int
	*rig.Host
	b     *testing.B
	count int
}

func (f *filled) name(i int) string { return f.Path(fmt.Sprintf("resource-%05d", i)) }

func (f *filled) create() time.Duration {
	f.count++
	return timed(f.b, func() error {
		fd, err := syscall.Open(f.name(f.count-1), syscall.O_RDONLY|syscall.O_CREAT|syscall.O_EXCL|syscall.O_CLOEXEC, 0o644)
		if err != nil {
			return err
		}
		return syscall.Close(fd)
	})
}

// lookUp takes no name twice: the kernel would answer from its cache, and more
// often for the shorter list.
func (f *filled) lookUp() time.Duration {
	name := f.name(f.lookedUp * (f.count / 400))
	f.lookedUp++
	return timed(f.b, func() error { return syscall.Stat(name, new(syscall.Stat_t)) })
}

func (f *filled) lookUpMissing() time.Duration {
	name := f.name(f.count + rand.IntN(f.count))
	return timed(f.b, func() error {
		if err := syscall.Stat(name, new(syscall.Stat_t)); !errors.Is(err, syscall.ENOENT) {
			return fmt.Errorf("looking %s up gave %v", name, err)
		}
		return nil
	})
}

// list leaves out the start of ls, which would flatter the longer list.
func (f *filled) list() time.Duration {
	ls := func(flags string, entries int) time.Duration {
		return timed(f.b, func() error {
			out, err := exec.Command("ls", flags, f.Path("")).Output()
			if listed := strings.Count(string(out), " resource-"); err == nil && listed != entries {
				err = fmt.Errorf("ls %s showed %d resources, not %d", flags, listed, entries)
			}
			return err
		})
	}
	return (ls("-l", f.count) - ls("-ld", 0)) / time.Duration(f.count)
}

func timed(b *testing.B, fn func() error) time.Duration {
	began := time.Now()
	err := fn()
	took := time.Since(began)
	rig.Must(b, err)
	return took
}

// scale uses files that grow, as init makes them: only sectors that were written are read.
func scale(b *testing.B, r *report) {
	const timedCreates = 60
	sizes := []int{400, 4000}
	var lockspaces []*filled
	for range sizes {
		lockspaces = append(lockspaces, &filled{Host: rig.StartMount(b, rig.Storage(b), "--io-timeout", usualT), b: b})
	}
	for i, f := range lockspaces {
		for f.Ready(); f.count < sizes[i]-timedCreates; {
			f.create()
		}
	}
	for _, work := range []struct {
		name   string
		rounds int
		do     func(*filled) time.Duration
	}{
		{"create", timedCreates, (*filled).create},
		{"look-up", 300, (*filled).lookUp},
		{"look-up of a missing name", 100, (*filled).lookUpMissing},
		{"ls -l, per entry", 3, (*filled).list},
	} {
		var times [2]samples
		for range work.rounds {
			for i, f := range lockspaces {
				times[i] = append(times[i], work.do(f))
			}
		}
		for i, size := range sizes {
			r.times(fmt.Sprintf("%s, %d", work.name, size), times[i])
		}
		r.atMost(work.name+", 4000 / 400", times[1].median().Seconds()/times[0].median().Seconds(), 1.5)
	}
	r.chart = chart{} // these differ too much to share an axis
}
