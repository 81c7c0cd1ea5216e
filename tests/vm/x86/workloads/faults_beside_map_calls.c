/*
 * On one CPU, "toucher" wakes 300 times and touches a fresh page, while "caller" is mostly inside a BPF map's system
 * call. Where the kernel preempts that call, it runs no program at the faults.
 */
#define _GNU_SOURCE
#include <linux/bpf.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGES = 300, PAGE_BYTES = 4096 };
static char value[1 << 16] __attribute__((aligned(PAGE_BYTES)));
static int key;
static union bpf_attr array = {
	.map_type = BPF_MAP_TYPE_ARRAY, .key_size = sizeof(key), .value_size = sizeof(value), .max_entries = 1,
};
static union bpf_attr update;

static int touch(void)
{
	volatile char *pages = mmap(0, PAGES * PAGE_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}))
		return 1;
	prctl(PR_SET_NAME, "toucher");
	for (int i = 0; i < PAGES; i++) {
		usleep(100);
		pages[i * PAGE_BYTES] = 1;
	}
	return prctl(PR_SET_NAME, "rest");
}

int main(void)
{
	cpu_set_t only = {0};
	int status;

	CPU_SET(0, &only);
	update.map_fd = syscall(SYS_bpf, BPF_MAP_CREATE, &array, sizeof(array));
	update.key = (long)&key;
	update.value = (long)value;
	if (sched_setaffinity(0, sizeof(only), &only))
		return 1;
	if (!fork())
		_exit(touch());
	prctl(PR_SET_NAME, "caller");
	while (!waitpid(-1, &status, WNOHANG)) {
		/* A fault of its own makes the switch read the counters, and find any that were left in them. */
		if (madvise(value, PAGE_BYTES, MADV_DONTNEED) || syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &update, sizeof(update)))
			return 1;
	}
	return status != 0;
}
