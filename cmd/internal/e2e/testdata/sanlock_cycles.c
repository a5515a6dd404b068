/* Times sanlock's library. For each count on stdin it takes and releases the
 * resource that many times, and prints the nanoseconds of each cycle. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <sanlock.h>
#include <sanlock_resource.h>

static long long now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static void check(const char *what, int result)
{
	if (result < 0) {
		fprintf(stderr, "%s: %d\n", what, result);
		exit(1);
	}
}

int main(int argc, char **argv)
{
	struct sanlk_resource *resource;
	int count, client = sanlock_register();

	check("register", client);
	check("resource", argc == 2 ? sanlock_str_to_res(argv[1], &resource) : -1);
	while (scanf("%d", &count) == 1) {
		while (count--) {
			long long began = now();
			check("acquire", sanlock_acquire(client, -1, 0, 1, &resource, NULL));
			check("release", sanlock_release(client, -1, 0, 1, &resource));
			printf("%lld\n", now() - began);
		}
		fflush(stdout);
	}
	return 0;
}
