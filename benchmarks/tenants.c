/*
 * All modes read cgroup folders from standard input, one a line, up to an empty line.
 *
 * live THREADS ACTIVE EVERY   a process of THREADS threads in each; in every EVERY-th, ACTIVE of them wake ten
 *                             times a second. Prints "ready", and ends when standard input does
 * busy PROCESSES FORKS        so many in each, that work for 0.1 ms about once a second; in each of the first FORKS
 *                             folders one also runs /bin/true then. It begins and ends as `live` does
 * brief PROCESSES             so many in each, one after the other, that exit at once
 */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int alive[2], started[2];

static void check(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		_exit(1);
	}
}

static void join(const char *folder)
{
	int file = openat(open(folder, O_RDONLY), "cgroup.procs", O_WRONLY);

	check(file >= 0 && write(file, "0", 1) == 1, folder);
}

static void *tick(void *is_active)
{
	for (;;)
		is_active ? usleep(100000) : pause();
	return NULL;
}

static void live(long threads, long active)
{
	pthread_attr_t small;
	pthread_t thread;
	char byte;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 17);
	for (long i = 1; i < threads; i++)
		check(!pthread_create(&thread, &small, tick, i <= active ? &small : NULL), "thread");
	close(alive[1]);
	check(write(started[1], "", 1) == 1 && !read(alive[0], &byte, 1), "pipe");
}

static long now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void keep_busy(long processes, int forks)
{
	struct pollfd end = {alive[0], POLLIN};
	int is_first = 1;

	close(alive[1]);
	while (is_first && --processes)
		is_first = fork() != 0;
	check(!is_first || write(started[1], "", 1) == 1, "pipe");
	srandom(getpid());
	while (!poll(&end, 1, 500 + random() % 1000)) {
		for (long until = now_us() + 100; now_us() < until;)
			;
		if (is_first && forks) {
			pid_t child = fork();

			if (!child)
				_exit(execl("/bin/true", "true", NULL));
			check(waitpid(child, NULL, 0) == child, "fork");
		}
	}
	while (wait(NULL) > 0)
		;
}

static void come_and_go(long processes)
{
	for (long i = 1; i < processes; i++) {
		pid_t child = fork();

		if (!child)
			_exit(0);
		check(waitpid(child, NULL, 0) == child, "fork");
	}
}

int main(int count, char **arguments)
{
	int is_busy = count == 4 && !strcmp(arguments[1], "busy");
	int lives = is_busy || (count == 5 && !strcmp(arguments[1], "live"));
	char folder[4096], byte;

	if (!lives && (count != 3 || strcmp(arguments[1], "brief")))
		return 2;
	check(!pipe(alive) && !pipe(started), "pipe");
	for (long number = 0; fgets(folder, sizeof(folder), stdin) && strtok(folder, "\n"); number++) {
		pid_t child = fork();
		int status = 0;

		check(child >= 0, "fork");
		if (!child) {
			join(folder);
			if (is_busy)
				keep_busy(atol(arguments[2]), number < atol(arguments[3]));
			else if (lives)
				live(atol(arguments[2]), number % atol(arguments[4]) ? 0 : atol(arguments[3]));
			else
				come_and_go(atol(arguments[2]));
			_exit(0);
		}
		check(lives ? read(started[0], &byte, 1) == 1 : waitpid(child, &status, 0) == child && !status, "child");
	}
	if (lives) {
		puts("ready");
		fflush(stdout);
		getchar();
	}
	close(alive[1]);
	while (wait(NULL) > 0)
		;
	return 0;
}
