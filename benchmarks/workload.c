/*
 * pingpong ROUNDS SWITCHES   two processes on one CPU; prints each round's nanoseconds per switch
 * pingpong-threads ...       the same with two threads
 * faults                     prints "ready", and makes page faults until killed
 * touches ROUNDS PAGES       prints each round's nanoseconds per page fault
 * idle THREADS               prints "ready", and ends when standard input does
 * active THREADS             the same, and each thread wakes every 0.9 s
 * writes INCREMENTS          of `watched`; prints the nanoseconds for each
 * forks PROCESSES            one after another; prints the nanoseconds for each
 * execs PROCESSES            the same, and each runs /bin/true
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int there[2], back[2];
long watched;

static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

static void *echo(void *unused)
{
	char baton;

	while (read(there[0], &baton, 1) == 1 && baton && write(back[1], &baton, 1) == 1)
		;
	return unused;
}

static int ping_pong(long rounds, long switches, int as_thread)
{
	cpu_set_t only = {0};
	pthread_t thread;
	char baton = 1;

	CPU_SET(sched_getcpu(), &only);
	if (sched_setaffinity(0, sizeof(only), &only) || pipe(there) || pipe(back))
		return 1;
	if (as_thread)
		pthread_create(&thread, NULL, echo, NULL);
	else if (!fork())
		_exit(echo(NULL) != NULL);
	while (rounds--) {
		double start = now_ns();

		for (long i = 0; i < switches / 2; i++)
			if (write(there[1], &baton, 1) != 1 || read(back[0], &baton, 1) != 1)
				return 1;
		printf("%.1f\n", (now_ns() - start) / switches);
	}
	return write(there[1], "", 1) != 1;
}

static void *sleep_for_good(void *unused)
{
	for (;;)
		pause();
	return unused;
}

static void *keep_waking(void *unused)
{
	usleep(random() % 1000000);
	for (;;)
		usleep(900000);
	return unused;
}

static int crowd(long threads, void *(*body)(void *))
{
	pthread_attr_t small;
	pthread_t thread;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 17);
	while (threads--)
		if (pthread_create(&thread, &small, body, NULL))
			return 1;
	puts("ready");
	fflush(stdout);
	getchar();
	return 0;
}

static int forks(long processes, const char *program)
{
	cpu_set_t only = {0};
	double start = now_ns();

	/* Waking an idle CPU would take longer than what we measure, and vary more. */
	CPU_SET(sched_getcpu(), &only);
	if (sched_setaffinity(0, sizeof(only), &only))
		return 1;
	for (long i = 0; i < processes; i++) {
		if (!fork())
			_exit(program && execl(program, program, NULL));
		if (wait(NULL) < 0)
			return 1;
	}
	printf("%.1f\n", (now_ns() - start) / processes);
	return 0;
}

static int writes(long increments)
{
	double start = now_ns();

	for (long i = 0; i < increments; i++)
		__atomic_fetch_add(&watched, 1, __ATOMIC_RELAXED);
	printf("%.1f\n", (now_ns() - start) / increments);
	return 0;
}

static int fault_for_good(void)
{
	long page = getpagesize(), bytes = 256 * page;
	volatile char *memory = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	puts("ready");
	fflush(stdout);
	while (!madvise((void *)memory, bytes, MADV_DONTNEED))
		for (long at = 0; at < bytes; at += page)
			memory[at];
	return 1;
}

static int touches(long rounds, long pages)
{
	long page = getpagesize(), bytes = pages * page;
	volatile char *memory = mmap(NULL, bytes, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise((void *)memory, bytes, MADV_NOHUGEPAGE);
	while (rounds-- && !madvise((void *)memory, bytes, MADV_DONTNEED)) {
		double start = now_ns();

		for (long at = 0; at < bytes; at += page)
			memory[at] = 1;
		printf("%.1f\n", (now_ns() - start) / pages);
	}
	return rounds >= 0;
}

int main(int count, char **arguments)
{
	if (count == 2 && !strcmp(arguments[1], "faults"))
		return fault_for_good();
	if (count == 3 && !strcmp(arguments[1], "idle"))
		return crowd(atol(arguments[2]), sleep_for_good);
	if (count == 3 && !strcmp(arguments[1], "active"))
		return crowd(atol(arguments[2]), keep_waking);
	if (count == 3 && !strcmp(arguments[1], "forks"))
		return forks(atol(arguments[2]), NULL);
	if (count == 3 && !strcmp(arguments[1], "execs"))
		return forks(atol(arguments[2]), "/bin/true");
	if (count == 3 && !strcmp(arguments[1], "writes"))
		return writes(atol(arguments[2]));
	if (count == 4 && !strcmp(arguments[1], "touches"))
		return touches(atol(arguments[2]), atol(arguments[3]));
	if (count == 4)
		return ping_pong(atol(arguments[2]), atol(arguments[3]), !strcmp(arguments[1], "pingpong-threads"));
	return 2;
}
