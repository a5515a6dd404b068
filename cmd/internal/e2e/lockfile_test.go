package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestLockFiles(t *testing.T) {
	playScenes(t, map[string]func(scene){
		"opening takes nothing": func(s scene) {
			s.a.do("g = rw(path, O_TRUNC); n = rw(path + '2', O_EXCL)")
			s.wantLease("free")
			s.distant.want("rw(path + '2', O_EXCL)", "EEXIST").do("flock(rw(path + '2'), EX|NB)").do("m = rw(main)")
			s.a.do("g = rw(path, O_TRUNC)").want("flock(g, EX|NB)", "EAGAIN").block("flock(g, EX)")
			s.distant.do("close(m)")
			s.a.granted()
			s.distant.want("rw(main, O_NONBLOCK)", "EAGAIN")
		},
		"the content is the note": func(s scene) {
			wantContent := func(want string) {
				s.Helper()
				for _, l := range []*locker{s.local, s.distant} {
					l.want("content(path)", "b'"+want+"'").want("stat(path).st_size == fstat(f).st_size == len(b'"+want+"')", "True")
				}
			}
			wantContent("")
			for _, lock := range [][2]string{{"flock(f, EX)", "flock(f, UN)"}, {"lockf(f, EX)", "lockf(f, UN)"}, {"ofd(f, READ)", "ofd(f, UNLOCK)"}} {
				s.a.do("f = rw(path)").do(lock[1]).want("write(f, b'early')", "ENOLCK").do(lock[0]).want(`pwrite(f, b'1234\n', 0)`, "5")
				wantContent(`1234\n`)
				for _, rival := range []*locker{s.local, s.distant} {
					rival.do("g = rw(path, O_TRUNC); ftruncate(g, 0); truncate(path, 0)").want("write(g, b'x')", "ENOLCK")
				}
				wantContent(`1234\n`)
				s.a.do("ftruncate(f, 2)").want(`write(rw(path, O_APPEND), b' \xff\n\n')`, "4").want("write(f, b'x' * 129)", "EFBIG")
				wantContent(`12 \xff\n\n`)
				s.a.do("g = rw(path, O_TRUNC)")
				wantContent("")
				s.a.want("write(g, b'x')", "1").do(lock[1])
				wantContent("")
			}
		},
		"a flush after the unlock is dropped": func(s scene) {
			s.a.do("flock(f, EX); flock(f, UN)")
			s.local.do("flock(f, EX)").want("write(f, b'next')", "4")
			s.a.want("write(f, b'late')", "4").want("content(path)", "b'next'")
			s.a.want("flock(f, EX|NB)", "EAGAIN").want("write(f, b'late')", "ENOLCK")
		},
		"a holder in the main tree writes it too": func(s scene) {
			s.a.do("m = rw(main)").want("write(f, b'10.0.0.2')", "8")
			wantEqual(s.T, "the note", s.there.Label(s.name, "note"), "10.0.0.2")
		},
		"a rival's rm leaves the name": func(s scene) {
			s.a.do("flock(f, EX)")
			for _, rival := range []*locker{s.local, s.distant} {
				rival.do("unlink(path)").want("stat(path).st_ino == fstat(f).st_ino, fstat(f).st_nlink", "(True, 1)").want("flock(rw(path), EX|NB)", "EAGAIN")
			}
		},
		"the holder's rm waits for the release": func(s scene) {
			s.a.do("lockf(f, EX); unlink(path)")
			s.wantLease("exclusive")
			s.a.do("lockf(f, UN)").want("stat(path)", "ENOENT")
			s.distant.want("stat(path)", "ENOENT").do("lockf(f, EX)").want("stat(path).st_ino == fstat(f).st_ino, fstat(f).st_nlink", "(True, 1)")
			s.a.want("lockf(f, EX|NB)", "EAGAIN")
		},
		"rm shows at once": func(s scene) {
			s.distant.want("stat(path).st_size", "0")
			s.a.do("unlink(path)").want("unlink(path)", "ENOENT")
			s.distant.want("stat(path)", "ENOENT").want("fstat(f).st_size, read(f, 9)", "(0, b'')")
		},
		"chmod is this mount's": func(s scene) {
			s.a.do("fchmod(f, 0o666); fchown(f, 0, -1)").want("fchown(f, 1, 1)", "EPERM")
			s.local.want("oct(stat(path).st_mode), oct(stat(main).st_mode)", "('0o100666', '0o100644')")
			s.distant.want("oct(stat(path).st_mode)", "0o100644")
			s.a.do("unlink(path)").want("oct(fstat(rw(path)).st_mode)", "0o100644")
		},
		"a held lock is never old": func(s scene) {
			const fresh = "abs(stat(path).st_mtime - __import__('time').time()) < 5"
			s.distant.do("utime(path, (1000, 1000))").want("stat(path).st_mtime", "1000.0")
			s.a.do("flock(f, EX)").want(fresh, "True").do("utime(path, (2000, 2000))").want("stat(path).st_mtime", "2000.0")
			s.distant.want(fresh, "True").do("utime(path, (1000, 1000))").want(fresh, "True")
		},
	})
}

func TestLockDirectoriesAndTimesReachOtherHosts(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t, "--format", "native")
	hosts := rig.Mounts(t, storage, storage)
	a, b := newLocker(t, hosts[0], "d"), newLocker(t, hosts[1], "d")
	a.do("mkdir(path); f = rw(path + '/r'); lockf(f, EX)")
	b.want("mkdir(path)", "EEXIST").want("listdir(path), listdir(main)", "(['r'], ['r'])").want("rw(main + '/r', O_NONBLOCK)", "EAGAIN").want("rmdir(path)", "ENOTEMPTY")
	b.want("flock(open(path, O_DIRECTORY), EX|NB)", "EAGAIN")
	a.do("lockf(f, UN)")
	for _, path := range []string{"path", "path + '/r'"} {
		b.want("stat("+path+").st_mtime > 1e9", "True")
		a.do("utime(" + path + ", ns=(0, 1234567890123456789))")
		b.want("stat("+path+").st_mtime_ns", "1234567890123456789")
	}
	b.do("unlink(path + '/r'); rmdir(path)")
	a.want("stat(path)", "ENOENT").do("mkdir(path)")
	b.want("stat(path).st_mtime > 1.3e9", "True")

	flat := rig.SanlockCluster(t, 1)[0]
	inDir(t, flat, `mkdir .flock/d`).Want(1, "not permitted")
	flat.AwaitLog("leasefs convert")
}

func TestLockFilesFromAShell(t *testing.T) {
	t.Parallel()
	hosts := rig.Cluster(t, 2)
	a, b := hosts[0], hosts[1]
	holder := inDir(t, a, `exec flock .flock/f sh -c 'echo stale >.flock/f; echo $$ >.flock/f; echo held $$; exec sleep 600'`).AwaitOutput("held")
	pid := strings.TrimPrefix(holder.Stdout(), "held ")
	inDir(t, b, `( flock -n 9 ) 9>.flock/f`).Want(1)
	inDir(t, b, `( flock -w 0.1 9 ) 9>>.flock/f`).Want(1)
	inDir(t, b, `cp .flock/f "$1"; cmp .flock/f "$1" && tar -c .flock/f | tar -xO`, rig.Dir(t)+"/copy").Want(0, pid)

	inDir(t, a, `exec 9>.flock/s; flock -s 9; echo held; exec sleep 600`).AwaitOutput("held")
	inDir(t, b, `( flock -ns 9 ) 9>.flock/s`).Want(0)
	wantEqual(t, "the listing", inDir(t, b, `ls -A .flock`).Want(0).Stdout, "f\ns\n")
}

func TestChmodGrantsNoWritePermission(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t)
	h := rig.Mount(t, storage, "--group", "65534")
	inDir(t, h, `touch .flock/f; chmod 777 .flock .flock/f`).Want(0)
	for _, command := range []string{`sh -c 'exec 9>.flock/f'`, `flock .flock/f true`, `touch .flock/f`, `touch .flock/new`, `rm .flock/f`} {
		if r := inDir(t, h, asOther+command).Wait(); r.Status == 0 || !strings.Contains(strings.ToLower(r.Stderr), "permi") {
			t.Errorf("%s: %+v", command, r)
		}
		inDir(t, h, asNobody+command).Want(0)
	}
}

// hangBeneath returns a process with an old lock file open, whose storage has begun to hang.
func hangBeneath(t *testing.T, flags ...string) (*locker, *rig.Host, *rig.FaultyPath) {
	t.Parallel()
	rig.NeedRoot(t)
	storage := rig.Storage(t, flags...)
	rig.Run(t, "truncate", "-s", ">16M", storage)
	path := rig.NewFaultyPath(t, storage)
	h := rig.Mount(t, path.Path)
	l := newLocker(t, h, "r").do("f = rw(path); utime(f, (1000, 1000))").want("fstat(f).st_mtime", "1000.0")
	path.Set(t, rig.Hang)
	return l, h, path
}

func TestLockFileLooksNewWhileTheStorageHangs(t *testing.T) {
	l, _, path := hangBeneath(t)
	l.want("stat(path).st_mtime > 1e9", "True")
	path.Set(t, rig.Healthy)
}

func TestStatOfALockFileHoldsUpNoOtherCall(t *testing.T) {
	l, h, path := hangBeneath(t, "--format", "native", "--io-timeout", "60")
	l.block("fstat(f).st_mtime")
	inDir(t, h, `cat .status`).Want(0, "state joined")
	path.Set(t, rig.Healthy)
	wantEqual(t, "the time, once it can be read", l.answer(), "1000.0")
}

func TestCommandsTakeALockFile(t *testing.T) {
	t.Parallel()
	hosts := rig.Cluster(t, 2)
	a, b := hosts[0], hosts[1]
	inDir(t, a, `exec "$LEASEFS" run .flock/r sh -c 'test "$LEASEFS_TOKEN" -gt 0 && ! flock -n r true'`).Want(0)
	for _, lock := range []string{"flock(f, EX)", "lockf(f, EX)", "ofd(f, WRITE)"} {
		holder := newLocker(t, a, "r").do("f = rw(path)").do(lock)
		bystander := newLocker(t, a, "r").do("f = rw(path)")
		for _, path := range []string{".flock/r", ".flock", "r"} {
			report := rig.Leasefs(t, "status", "--json", a.Path(path)).Want(0).Stdout
			_, processes, _ := strings.Cut(strings.Join(strings.Fields(report), ""), `"processes":[`)
			processes, _, _ = strings.Cut(processes, "]")
			if !strings.Contains(processes, fmt.Sprintf(":%d,", holder.pid)) || strings.Count(processes, "{") != 1 {
				t.Errorf("%s, status of %s: want only process %d, got %s", lock, path, holder.pid, report)
			}
		}
		rig.Leasefs(t, "run", "-n", b.Path(".flock/r"), "true").Want(1)
		rig.Leasefs(t, "request", b.Path(".flock/r")).Want(0, "asked host")
		rig.Leasefs(t, "run", b.Path(".flock/r"), "true").Want(0)
		wantEqual(t, lock+": the holder lives", rig.Alive(holder.pid), false)
		bystander.do("close(f)")
	}
}

func TestLockFilesOnAUsersMount(t *testing.T) {
	root := debian(t)
	t.Parallel()
	rig.NeedProgram(t, "perl")
	rig.OnMachine(t, userMachine+`$mount; as="`+asNobody+`"; f=mnt/jobs/.flock/r
		$as perl -e "$1" $f >/tmp/out & await grep -q held /tmp/out
		$as sh -c 'exec 9>$0; flock -n 9 || echo busy; exec sleep 600' $f >/tmp/rival & rival=$!
		await test -s /tmp/rival; cat /tmp/rival; $as cat $f
		$as leasefs request $f; await $as flock -n $f true; kill $rival && echo spared`, root,
		`use Fcntl; $| = 1; open F, ">", shift or die; fcntl F, F_SETLK, $lock = pack "s x30", F_WRLCK or die;
		syswrite F, "mine\n" or die; print "held"; sleep 600`).Want(0, "busy\nmine\n", "spared")
}

// TestBindMountRecipe runs the page's sh block, beside a program that knows nothing of leasefs.
func TestBindMountRecipe(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "perl")
	rig.OnMachine(t, `install_leasefs; mkdir /run/lock other
		leasefs mount --create jobs --format "$LEASEFS_TEST_FORMAT" --io-timeout 1 --fence-timeout 2 --log-file log leases.img /mnt/leases
		leasefs mount --fence-timeout 2 --log-file log2 leases.img other
		`+strings.Join(blocks(t, "docs/lock-files.md", "sh"), "")+`
		sh -c 'exec 9>/run/lock/app/pid; flock 9; echo $$ >&9; exec sleep 600' & holder=$!
		await test -s other/jobs/.flock/pid; test "$(cat other/jobs/.flock/pid)" = $holder
		( flock -n 9 ) 9>other/jobs/.flock/pid || echo excluded
		flock /run/lock/app true || perl -e "$1" /run/lock/app
		leasefs status /run/lock/app/pid | grep -q $holder
		leasefs request /run/lock/app/pid; wait $holder || echo "ended by $?"
		leasefs run /run/lock/app/pid sh -c 'test "$LEASEFS_TOKEN" -gt 0' && echo ran`, lockDirs).
		Want(0, "excluded\ntried all\n", "No locks available", "ended by 143\nran\n")
}
