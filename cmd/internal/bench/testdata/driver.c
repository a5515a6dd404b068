/* Takes and releases leases for the benchmark, so that every contender is timed
 * by the same code, and in a process that leasefs may kill.
 *
 *   driver open|flock|shared|unlock FILE...   through mounts, each FILE in turn
 *   driver sanlock RESOURCE                   through sanlock's library
 *   driver bare FILE SCAN_BYTES               only the I/O
 *   driver fuse FILE                          only an open and a close
 *   driver command|retry PROGRAM ARGS...      a program that does it all
 *
 * Each line on stdin, "COUNT DEADLINE HOLD", asks for cycles until either limit.
 * Each cycle is answered by "BEGAN GRANTED ENDED", and the last is followed by
 * "0 0 SETTLED", once its release is over. Times are CLOCK_MONOTONIC nanoseconds.
 *
 *   driver crowd FILE...                      a thread opens each for writing, for good
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <sanlock.h>
#include <sanlock_resource.h>
#include <sanlock_rv.h>

#define SECTOR 512
#define AREA (1 << 20)

static char **args;
static int arg_count, turn, fd;
static struct sanlk_resource *resource;
static void *buffer;
static size_t scan;

static long long now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static void pause_for(long long ns)
{
	struct timespec t = { ns / 1000000000, ns % 1000000000 };
	if (ns > 0)
		nanosleep(&t, NULL);
}

static long check(const char *what, long result)
{
	if (result < 0) {
		fprintf(stderr, "%s %s: %ld (%s)\n", what, args[0], result, strerror(errno));
		exit(1);
	}
	return result;
}

static void nothing(void) {}

static int open_next(int flags) { return check("open", open(args[turn++ % arg_count], flags)); }
static void by_open(void) { fd = open_next(O_WRONLY); }
static void by_reading(void) { fd = open_next(O_RDONLY); }
static void by_flock(void) { check("flock", flock(fd = open_next(O_RDONLY), LOCK_EX)); }
static void by_shared_flock(void) { check("flock", flock(fd = open_next(O_RDONLY), LOCK_SH)); }
static void by_close(void) { check("close", close(fd)); }

static void by_unlock(void)
{
	check("unlock", flock(fd, LOCK_UN));
	by_close();
}

/* A close does not wait for the release. The next call on the file does. */
static void settle_mount(void)
{
	char text[4096];
	fd = open_next(O_RDONLY);
	check("read", read(fd, text, sizeof text));
	by_close();
}

static void start_sanlock(void)
{
	fd = check("register", sanlock_register());
	check("parse", sanlock_str_to_res(args[0], &resource));
}

/* sanlock does not wait for a holder, so its callers try again. */
static void acquire(void)
{
	int result;
	while ((result = sanlock_acquire(fd, -1, 0, 1, &resource, NULL)) == SANLK_ACQUIRE_IDLIVE ||
	       result == SANLK_ACQUIRE_OWNED || result == SANLK_ACQUIRE_OTHER)
		pause_for(random() % 2000000);
	check("acquire", result);
}

static void release(void) { check("release", sanlock_release(fd, -1, 0, 1, &resource)); }

static void start_bare(void)
{
	fd = check("open", open(args[0], O_RDWR | O_DIRECT | O_DSYNC));
	scan = check("size", arg_count == 2 ? atol(args[1]) : -1);
	/* A huge page, where there is one, is the cheapest memory to read into. */
	check("allocate", -posix_memalign(&buffer, 2 * AREA, 2 * AREA));
	madvise(buffer, 2 * AREA, MADV_HUGEPAGE);
	memset(buffer, 0, 2 * AREA);
}

static void get(size_t size) { check("read", pread(fd, buffer, size, AREA) - (long)size); }
static void put(int sector) { check("write", pwrite(fd, buffer, SECTOR, AREA + sector * SECTOR) - SECTOR); }

/* The area's blocks, the claim, the blocks again, and the heartbeats. */
static void bare_acquire(void) { get(scan), put(2), get(scan), get(scan); }
static void bare_release(void) { put(2); }

static int succeeds(void)
{
	posix_spawn_file_actions_t files;
	pid_t pid;
	int status;

	posix_spawn_file_actions_init(&files);
	posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	check("spawn", -(errno = posix_spawnp(&pid, args[0], &files, NULL, args, environ)));
	posix_spawn_file_actions_destroy(&files);
	check("wait", waitpid(pid, &status, 0));
	return status == 0;
}

static void command(void) { check("run", succeeds() - 1); }

/* For a program that fails until the release after its last run is over. */
static void retry(void)
{
	for (int left = 1000; !succeeds();)
		check("run", --left);
}

static void *open_for_good(void *path)
{
	check("open", open(path, O_WRONLY | O_CREAT, 0644));
	puts("held");
	fflush(stdout);
	return NULL;
}

static void crowd(void)
{
	pthread_attr_t small;
	pthread_t thread;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 17);
	for (int i = 0; i < arg_count; i++)
		check("thread", -(errno = pthread_create(&thread, &small, open_for_good, args[i])));
	for (;;)
		pause();
}

static const struct mode {
	const char *name;
	void (*start)(void), (*take)(void), (*drop)(void), (*settle)(void);
} modes[] = {
	{ "open", nothing, by_open, by_close, settle_mount },
	{ "flock", nothing, by_flock, by_close, settle_mount },
	{ "shared", nothing, by_shared_flock, by_close, settle_mount },
	{ "unlock", nothing, by_flock, by_unlock, nothing },
	{ "sanlock", start_sanlock, acquire, release, nothing },
	{ "bare", start_bare, bare_acquire, bare_release, nothing },
	{ "fuse", nothing, by_reading, by_close, nothing },
	{ "command", nothing, command, nothing, nothing },
	{ "retry", nothing, retry, nothing, nothing },
	{ "crowd", crowd, nothing, nothing, nothing },
};

static int serve(const struct mode *mode)
{
	static char output[1 << 24]; /* so that no cycle waits for the reader */
	long long count, deadline, hold;

	setvbuf(stdout, output, _IOFBF, sizeof output);
	srandom(getpid());
	mode->start();
	while (scanf("%lld %lld %lld", &count, &deadline, &hold) == 3) {
		for (long long began; count-- && (began = now()) < deadline;) {
			mode->take();
			long long granted = now();
			pause_for(hold);
			mode->drop();
			printf("%lld %lld %lld\n", began, granted, now());
		}
		mode->settle();
		printf("0 0 %lld\n", now());
		fflush(stdout);
	}
	return 0;
}

int main(int argc, char **argv)
{
	args = argv + 2, arg_count = argc - 2;
	for (size_t i = 0; arg_count > 0 && i < sizeof modes / sizeof *modes; i++)
		if (strcmp(argv[1], modes[i].name) == 0)
			return serve(&modes[i]);
	fputs("usage: driver MODE ARGS...\n", stderr);
	return 2;
}
