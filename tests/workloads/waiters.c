/*
 * waiters MODE: threads wait in known functions, and print as JSON how many nanoseconds each function took.
 *
 * lock:  update_account waits 2 s for a mutex, while poll_device sleeps 500 times for 100 microseconds
 * mixed: on one CPU it sleeps 20,000 times in often, between those 100 times in seldom, and once for 150 ms in stall
 * spin:  two threads compute for 200 ms each in left and right on one CPU
 * yield: it prints, computes until it gets SIGUSR1, and then calls the scheduler
 * stuck: update_account never gets the mutex, and read_requests waits for input; it prints once both are threads
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))
/* Each has code of its own, and its call is no jump. */
#define WAITER(name, call) \
	long name##_ns, name##_calls; \
	APART void name(void) \
	{ \
		call; \
		name##_calls++; \
	}
/* The caller reads the clock, so that every wait in the function is within its time. */
#define TIMED(name) \
	do { \
		long start = clock_ns(CLOCK_MONOTONIC); \
		name(); \
		name##_ns += clock_ns(CLOCK_MONOTONIC) - start; \
	} while (0)

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
char request;
volatile sig_atomic_t is_signalled;

static long clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void compute(void)
{
	/* The first thread's clock also has the time before its exec. */
	long end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + 200000000;

	while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end)
		for (volatile int i = 0; i < 100000; i++)
			continue;
}

static void stay_on_this_cpu(void)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof(one), &one);
}

static void note_signal(int number)
{
	is_signalled = number;
}

WAITER(update_account, pthread_mutex_lock(&mutex))
WAITER(poll_device, usleep(100))
WAITER(often, usleep(20))
WAITER(seldom, usleep(3000))
WAITER(stall, usleep(150000))
WAITER(left, compute())
WAITER(right, compute())
WAITER(read_requests, request += read(0, &request, 1))

APART void *locker(void *unused)
{
	prctl(PR_SET_NAME, "locker");
	TIMED(update_account);
	return unused;
}

APART void *poller(void *unused)
{
	prctl(PR_SET_NAME, "poller");
	for (int i = 0; i < 500; i++)
		TIMED(poll_device);
	return unused;
}

APART void *spinner(void *unused)
{
	TIMED(right);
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
		stay_on_this_cpu();
		prctl(PR_SET_TIMERSLACK, 1);
		for (int i = 1; i <= 20000; i++) {
			TIMED(often);
			if (i % 200 == 0)
				TIMED(seldom);
			if (i == 15001)
				TIMED(stall);
		}
		printf("{\"often\": %ld, \"seldom\": %ld, \"stall\": %ld}\n", often_ns, seldom_ns, stall_ns);
	} else if (!strcmp(mode, "spin")) {
		stay_on_this_cpu();
		pthread_create(&first, 0, spinner, 0);
		TIMED(left);
		pthread_join(first, 0);
		printf("{\"left\": %ld, \"right\": %ld}\n", left_ns, right_ns);
	} else if (!strcmp(mode, "yield")) {
		signal(SIGUSR1, note_signal);
		puts("ready");
		fflush(stdout);
		while (!is_signalled)
			continue;
		sched_yield();
	} else if (!strcmp(mode, "stuck")) {
		pthread_create(&first, 0, locker, 0);
		serve();
	} else {
		return 2;
	}
	return 0;
}
