/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tells at the raw tracepoints sys_enter(registers, number) and sys_exit(registers, result) which call it is. */
#include "registers.h"

#define X86_USER32_CS 0x23
#define X86_INT_0X80 0x80cd
#define ARM_PSR_MODE32_BIT 0x10

INLINE u64 user_register(u64 *arguments, u32 index)
{
	u64 word = 0;

	k_bpf_probe_read_kernel(&word, sizeof(word), arguments[0] + 8 * index);
	return word;
}

/* It is -1 after rt_sigreturn, whose exit perf does not count either. */
INLINE u32 exiting_call(u64 *arguments)
{
	u32 number = -1;

	if (k_bpf_probe_read_kernel(&number, 4, arguments[0] + 8 * (settings.is_arm ? ARM_SYSCALLNO : X86_ORIG_AX)))
		return -1;
	return number;
}

/* 32-bit calls have other numbers, so the tracepoints of single calls leave them out. */
INLINE int is_32_bit_call(u64 *arguments)
{
	u64 words[2] = {}; /* on x86, ip and cs */
	u16 instruction = 0;

	k_bpf_probe_read_kernel(words, sizeof(words), arguments[0] + 8 * (settings.is_arm ? ARM_PSTATE : X86_IP));
	if (settings.is_arm)
		return words[0] & ARM_PSR_MODE32_BIT;
	if ((u8)words[1] == X86_USER32_CS)
		return 1;
	/* A 64-bit program can make one too. */
	k_bpf_probe_read_user(&instruction, sizeof(instruction), words[0] - sizeof(instruction));
	return instruction == X86_INT_0X80;
}
