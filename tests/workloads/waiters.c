/*
 * waiters MODE: threads wait in known functions, and print as JSON how many nanoseconds each function took.
 *
 * lock:  update_account waits 2 s for a mutex, while poll_device sleeps 500 times for 100 microseconds
 * mixed: one thread sleeps 20,000 times in often, between those 100 times in seldom, and once for 150 ms in stall
 * spin:  two threads compute in left and right on one CPU
 * stuck: update_account never gets the mutex, and read_requests waits for input; it prints once both are threads
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))
/* Each has code of its own, and its call is no jump. */
#define TIMED(name, call) \
	long name##_ns; \
	APART void name(void) \
	{ \
		long start = clock_ns(CLOCK_MONOTONIC); \
		call; \
		name##_ns += clock_ns(CLOCK_MONOTONIC) - start; \
	}

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
char request;

static long clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void compute(void)
{
	while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < 200000000)
		for (volatile int i = 0; i < 100000; i++)
			continue;
}

TIMED(update_account, pthread_mutex_lock(&mutex))
TIMED(poll_device, usleep(100))
TIMED(often, usleep(20))
TIMED(seldom, usleep(3000))
TIMED(stall, usleep(150000))
TIMED(left, compute())
TIMED(right, compute())
TIMED(read_requests, request += read(0, &request, 1))

APART void *locker(void *unused)
{
	prctl(PR_SET_NAME, "locker");
	update_account();
	return unused;
}

APART void *poller(void *unused)
{
	prctl(PR_SET_NAME, "poller");
	for (int i = 0; i < 500; i++)
		poll_device();
	return unused;
}

APART void *spinner(void *unused)
{
	right();
	return unused;
}

APART void serve(void)
{
	puts("ready");
	fflush(stdout);
	read_requests();
	request++;
}

int main(int count, char **arguments)
{
	const char *mode = count > 1 ? arguments[1] : "";
	pthread_t first, second;
	cpu_set_t one;

	pthread_mutex_lock(&mutex);
	if (!strcmp(mode, "lock")) {
		pthread_create(&first, 0, locker, 0);
		pthread_create(&second, 0, poller, 0);
		/* The C library sets this once a thread is about to block. */
		while (*(volatile int *)&mutex.__data.__lock != 2)
			usleep(1000);
		sleep(2);
		pthread_mutex_unlock(&mutex);
		pthread_join(first, 0);
		pthread_join(second, 0);
		printf("{\"update_account\": %ld, \"poll_device\": %ld}\n", update_account_ns, poll_device_ns);
	} else if (!strcmp(mode, "mixed")) {
		prctl(PR_SET_TIMERSLACK, 1);
		for (int i = 1; i <= 20000; i++) {
			often();
			if (i % 200 == 0)
				seldom();
			if (i == 15001)
				stall();
		}
		printf("{\"often\": %ld, \"seldom\": %ld, \"stall\": %ld}\n", often_ns, seldom_ns, stall_ns);
	} else if (!strcmp(mode, "spin")) {
		CPU_ZERO(&one);
		CPU_SET(sched_getcpu(), &one);
		sched_setaffinity(0, sizeof(one), &one);
		pthread_create(&first, 0, spinner, 0);
		left();
		pthread_join(first, 0);
		printf("{\"left\": %ld, \"right\": %ld}\n", left_ns, right_ns);
	} else if (!strcmp(mode, "stuck")) {
		pthread_create(&first, 0, locker, 0);
		serve();
	} else {
		return 2;
	}
	return 0;
}
