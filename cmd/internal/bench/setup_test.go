package bench

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

const (
	mib = 1 << 20
	// Each has its default number of hosts.
	ourSlots, theirHosts = 64 + 8, 2000
	// usualT is both systems' default I/O timeout. Storage is formatted with 1,
	// which only shortens the join.
	usualT = "10"
)

// writtenFile has room for so many resources, and no holes: they would make large reads look fast.
func writtenFile(b *testing.B, resources int) string {
	path := filepath.Join(rig.Dir(b), "leases.img")
	rig.Run(b, "dd", "if=/dev/zero", "of="+path, "bs=1M", fmt.Sprint("count=", 4+resources), "oflag=direct", "conv=fsync")
	return path
}

// nativeFiles are the disks of a new lockspace, written likewise.
func nativeFiles(b *testing.B, disks, resources int) []string {
	paths := rig.NativeDisks(b, disks, "--resources", strconv.Itoa(resources))
	for _, path := range paths {
		rig.Run(b, "dd", "if="+path, "of="+path, "bs=1M", "conv=notrunc,fsync")
	}
	return paths
}

// oldFile is a lockspace of leasefs's in sanlock's format.
func oldFile(b *testing.B, resources int) string {
	path := writtenFile(b, resources)
	rig.Init(b, path, "--format", "sanlock")
	return path
}

func mountAll(b *testing.B, count int, disks ...string) (hosts []*rig.Host) {
	for range count {
		hosts = append(hosts, rig.StartMount(b, disks[0], disks[1:]...))
	}
	for _, h := range hosts {
		h.Ready()
	}
	return hosts
}

// create makes a resource and returns its path, once the mount is ready.
func create(b *testing.B, h *rig.Host, name string) string {
	path := h.Ready().Path(name)
	rig.Start(b, `: >"$1" && cat "$1"`, path).Want(0)
	return path
}

// formatForSanlock makes lockspace ls with so many resources, and returns their strings.
func formatForSanlock(b *testing.B, storage string, resources int) (names []string) {
	rig.Run(b, "sanlock", "direct", "init", "-s", "ls:0:"+storage+":0", "-o", "1")
	for i := range resources {
		names = append(names, fmt.Sprintf("ls:r%d:%s:%d", i, storage, (1+i)*mib))
		rig.Run(b, "sanlock", "direct", "init", "-r", names[i], "-n", strconv.Itoa(theirHosts))
	}
	return names
}

// joinSanlock returns a daemon that has joined the storage, and its resources.
func joinSanlock(b *testing.B, storage string, resources int) (*rig.Sanlock, []string) {
	names, daemon := formatForSanlock(b, storage, resources), rig.StartSanlock(b, "bench")
	daemon.Client("add_lockspace", "-s", fmt.Sprintf("ls:%d:%s:0", theirHosts/2, storage), "-o", usualT).Want(0)
	return daemon, names
}

func cyclesOf(drivers []*driver) (cycles int) {
	for _, d := range drivers {
		cycles += d.total
	}
	return cycles
}

// wantBallots fails the row unless sanlock's leader ends with a ballot for each of the drivers' cycles.
func wantBallots(b *testing.B, resource string, drivers ...*driver) {
	b.Cleanup(func() {
		leader := rig.Run(b, "sanlock", "direct", "read_leader", "-r", resource)
		if lver, _ := strconv.Atoi(rig.Label(leader, "lver")); lver < cyclesOf(drivers) {
			b.Errorf("%d cycles were timed, but the disk has\n%s", cyclesOf(drivers), leader)
		}
	})
}

// wantWrites fails it unless the daemons have stored two sectors for each. A lease kept in memory would not.
func wantWrites(b *testing.B, hosts []*rig.Host, drivers ...*driver) {
	sectors := func() (n int) {
		for _, h := range hosts {
			written, _ := strconv.Atoi(rig.Label(rig.Read(fmt.Sprintf("/proc/%d/io", h.PID)), "write_bytes:"))
			n += written / 512
		}
		return n
	}
	before := sectors()
	b.Cleanup(func() {
		if written := sectors() - before; written < 2*cyclesOf(drivers) {
			b.Errorf("%d cycles were timed, but only %d sectors were written", cyclesOf(drivers), written)
		}
	})
}

// startEtcd returns the client address of a cluster of one, or "" if there is no etcd.
func startEtcd(b *testing.B) string {
	for _, program := range []string{"etcd", "etcdctl"} {
		if _, err := exec.LookPath(program); err != nil {
			return ""
		}
	}
	addresses := freeAddresses(b, 2)
	etcd := rig.Start(b, `exec env -i PATH="$PATH" etcd --name bench --data-dir "$1/data" \
		--listen-client-urls "http://$2" --advertise-client-urls "http://$2" \
		--listen-peer-urls "http://$3" --initial-advertise-peer-urls "http://$3" --initial-cluster "bench=http://$3" 2>&1`,
		rig.Dir(b), addresses[0], addresses[1])
	// Its own word, since someone else could have taken the port meanwhile.
	etcd.AwaitOutput("ready to serve client requests")
	return addresses[0]
}

func freeAddresses(b *testing.B, count int) (addresses []string) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		rig.Must(b, err)
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}

// countedHost is a mount with a loop device of its own, where the kernel counts its I/O.
type countedHost struct {
	*rig.Host
	b      *testing.B
	device string
}

// countedHosts returns mounts of one new lockspace. Their T is 1, so that renewals are frequent and even.
func countedHosts(b *testing.B, resources, count int) []countedHost {
	file := rig.NativeDisks(b, 1, "--resources", strconv.Itoa(resources))[0]
	hosts := make([]countedHost, count)
	for i := range hosts {
		device := rig.Loop(b, file, 512)
		hosts[i] = countedHost{rig.StartMount(b, device, "--host-id", strconv.Itoa(1+i)), b, device}
	}
	for _, h := range hosts {
		h.Ready()
	}
	return hosts
}

// ios returns how many reads and writes the device has done.
func (h countedHost) ios() (reads, writes int) {
	var other int
	_, err := fmt.Sscan(rig.Read("/sys/block/"+filepath.Base(h.device)+"/stat"), &reads, &other, &other, &other, &writes)
	rig.Must(h.b, err)
	return reads, writes
}

// crowd opens each path for writing, in a thread of its own.
func crowd(b *testing.B, paths []string) *rig.Job {
	return rig.Start(b, `ulimit -n hard && exec "$@"`, append([]string{*driverPath, "crowd"}, paths...)...)
}

func startHolders(b *testing.B, paths []string) {
	job := crowd(b, paths)
	job.AwaitOutput(strings.Repeat("held\n", len(paths)))
}

// startWaiters returns once all are waiting. They must be waiting still when the row ends.
func startWaiters(b *testing.B, paths []string) {
	job := crowd(b, paths)
	allWait := func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/wchan", job.PID))
		asleep := 0
		for _, thread := range threads {
			if strings.Contains(rig.Read(thread), "request") {
				asleep++
			}
		}
		return asleep == len(paths)
	}
	rig.Eventually(b, "all the waiters wait", allWait)
	b.Cleanup(func() {
		if !allWait() {
			b.Errorf("not all of the %d waiters waited to the end: %s%s", len(paths), job.Stdout(), job.Stderr())
		}
	})
}
