/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Takes the place of sample_context.h for a program on a raw tracepoint, whose context has only the arguments. */
#include "current_target.h"
#include "system_calls.h"

#define AT_TRACEPOINT 1
/* This stands for any address in the kernel. The kernel's stack has the real one. */
#define IN_KERNEL (1ULL << 63)

/* As in perf, a system call is sampled at the user's instruction. */
INLINE u64 instruction_of(u64 *context)
{
	return settings.is_system_call ? user_register(context, settings.is_arm ? ARM_PC : X86_IP) : IN_KERNEL;
}

INLINE u64 stack_pointer_of(u64 *context)
{
	return settings.is_system_call ? user_register(context, settings.is_arm ? ARM_SP : X86_SP) : 0;
}

INLINE u64 address_of(u64 *context)
{
	return 0;
}
