/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tells a perf_event program about its sample, and about the task that it has interrupted. */
#include "current_target.h"
#include "registers.h"

#define AT_TRACEPOINT 0

/* These are words of struct bpf_perf_event_data: the architecture's registers, then sample_period and addr. */
enum { X86_SAMPLE_PERIOD = 21, X86_ADDR };
enum { ARM_SAMPLE_PERIOD = 34, ARM_ADDR };

/* The verifier wants a constant offset into the context, so the two loads must not be merged. */
#define CONTEXT_WORD(context, index) \
	({ \
		u64 word = (context)[index]; \
		asm volatile("" : "+r"(word) : "i"(index)); \
		word; \
	})

INLINE u64 instruction_of(u64 *context)
{
	return settings.is_arm ? CONTEXT_WORD(context, ARM_PC) : CONTEXT_WORD(context, X86_IP);
}

INLINE u64 period_of(u64 *context)
{
	return settings.is_arm ? CONTEXT_WORD(context, ARM_SAMPLE_PERIOD) : CONTEXT_WORD(context, X86_SAMPLE_PERIOD);
}

INLINE u64 stack_pointer_of(u64 *context)
{
	return settings.is_arm ? CONTEXT_WORD(context, ARM_SP) : CONTEXT_WORD(context, X86_SP);
}

/* A breakpoint gives its own address, and not that of the access. */
INLINE u64 address_of(u64 *context)
{
	return settings.is_arm ? CONTEXT_WORD(context, ARM_ADDR) : CONTEXT_WORD(context, X86_ADDR);
}

INLINE void count_overflow(u64 *context, struct sampler *sampler)
{
	sampler->overflows[settings.event % MAX_SAMPLED_EVENTS].runs++;
	sampler->overflows[settings.event % MAX_SAMPLED_EVENTS].periods += period_of(context);
}
