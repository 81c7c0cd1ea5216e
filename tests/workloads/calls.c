/*
 * Makes system calls whose numbers are known.
 *
 *   calls every    tries each number N, N + 1 times. A seccomp filter turns them down, so only sys_exit fires.
 *   calls compat   on x86, makes 100 32-bit calls of getpid, whose number is writev's in the 64-bit table
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define MARK 0x5ca1ab1e

static int every(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[5])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof(steps) / sizeof(*steps), steps};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		return 1;
	for (long number = 0; number < 600; number++)
		/* x86's uretprobe and uprobe pass every filter. */
		for (long i = 0; i <= number && number != 335 && number != 336; i++)
			if (syscall(number, 0, 0, 0, 0, 0, MARK) != -1 || errno != EDOM)
				return 1;
	return syscall(-1, 0, 0, 0, 0, 0, 0) != -1; /* takes the mark out of its register */
}

int main(int count, char **arguments)
{
	if (count == 2 && !strcmp(arguments[1], "every"))
		return every();
#ifdef __x86_64__
	for (int i = 0; i < 100; i++) {
		long result = 20;

		asm volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11");
	}
#endif
	return 0;
}
