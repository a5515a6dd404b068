package holders

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// A lockspace's brand is on processes that are sure to be killed. A request's is
// not, so only a tracker that has the same job to stop may go by it.
const (
	lockspacePrefix = 0x4c500000
	requestPrefix   = 0x4c600000
	brandBits       = 20
	brandMask       = 1<<brandBits - 1
)

// NewBrand returns a number that no limit set in earnest begins with.
func NewBrand() uint32 { return lockspacePrefix | rand.Uint32()&brandMask }

// NewRequestBrand is NewBrand for stopping one hold alone.
func NewRequestBrand() uint32 { return requestPrefix | rand.Uint32()&brandMask }

func byLockspace(brand uint32) bool { return brand&^brandMask == lockspacePrefix }
func byRequest(brand uint32) bool   { return brand&^brandMask == requestPrefix }

// requestPins tell which requests have pinned a file. Like a pin, each is a byte
// lock in a common file: the brand's byte, in a range that the file hashes to.
type requestPins struct {
	file *os.File // nil if it cannot be had
}

func openRequestPins(runDir string) requestPins {
	file, _ := os.OpenFile(filepath.Join(runDir, "requests"), os.O_RDWR|os.O_CREATE, 0o600)
	return requestPins{file}
}

func rangeOf(device, inode uint64) int64 {
	const fibonacci = 0x9e3779b97f4a7c15
	return int64(uint64(byteOf(0, device, inode).Start)*fibonacci>>(brandBits+2)) << brandBits
}

func (p requestPins) pin(files []proc.File, brand uint32) {
	for _, f := range files {
		if Holding(f.Flags) {
			lock := unix.Flock_t{Type: unix.F_RDLCK, Start: rangeOf(f.Device, f.Inode) + int64(brand&brandMask), Len: 1}
			_ = unix.FcntlFlock(p.file.Fd(), unix.F_OFD_SETLK, &lock) // stopping must go ahead regardless
		}
	}
}

// brands returns those of other trackers' requests that have pinned the file.
func (p requestPins) brands(device, inode uint64) []uint32 {
	from := rangeOf(device, inode)
	return p.between(from, from+brandMask+1)
}

func (p requestPins) between(from, to int64) []uint32 {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: from, Len: to - from}
	if from >= to || unix.FcntlFlock(p.file.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return nil
	}
	at := max(lock.Start, from)
	return append(append(p.between(from, at), requestPrefix|uint32(at&brandMask)), p.between(at+1, to)...)
}

// sweepTime bounds a sweep on a machine that forks faster than it runs.
const sweepTime = 2 * time.Second

// Gone reports whether everyone recorded has exited, and has left nobody with a
// brand. Once the descriptor is closed, that is all that a Scan could find. This
// takes one call for each process and delays no signal, so it also gets to the
// end of the new PIDs on a machine that is too busy for a Scan to.
func (t *Tracker) Gone() bool {
	if t.prune() > 0 {
		return false
	}
	last := proc.LastPID()
	pids, err := proc.List()
	for from, began := max(1, last-pidSlack), time.Now(); err == nil && time.Since(began) < sweepTime; {
		if slices.ContainsFunc(pids, t.isBranded) {
			return false
		}
		now := proc.LastPID()
		if now < last || from > now {
			return now >= last // or else the PIDs have wrapped around
		}
		for pids = pids[:0]; from <= now; from++ {
			pids = append(pids, from)
		}
		last = now
	}
	return false
}

func (t *Tracker) isBranded(pid int) bool {
	if !t.brands[uint32(proc.LockLimit(pid)>>32)] {
		return false
	}
	p, err := proc.Read(pid)
	if err != nil {
		return unix.Kill(pid, 0) != unix.ESRCH
	}
	pidfd, err := openProcess(p.ID)
	if err == nil {
		unix.Close(pidfd)
	}
	return err != unix.ESRCH // a zombie keeps its brand
}
