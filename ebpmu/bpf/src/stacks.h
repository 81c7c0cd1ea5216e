/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sums samples by what BPF can see of their stacks, and has perf copy the user stack for Python to unwind.
 *
 * Every sample is summed, so no weight depends on the reader. Only the copies are paced. Samples that look alike
 * share a copy, and once the ring fills, a random one of each block gets one. sampling/stacks.py does the rest.
 */

DECLARE_MAP(stack_rings);

#define FINGERPRINT_WORDS 256
#define WORDS_A_READ 64
#define LOWEST_CODE_BITS 21
/* A copy serves at most this part of the samples that have looked alike so far. */
#define SHARED_PART 8
#define SHARED_PART_WITHOUT_FINGERPRINT 32
/* The period doubles in each sixteenth of the ring's second half. */
#define RING_STEPS 16
#define FREE_STEPS 7

INLINE u64 depth_of(long bytes)
{
	return bytes < 0 || bytes > MAX_DEPTH * 8 ? 0 : (u64)bytes / 8;
}

/*
 * The instruction replaces the stack's first entry, which is the same address. For a precise event the helper gives
 * perf's own callchain instead: there it replaces a PERF_CONTEXT mark, and the interrupted address follows.
 */
INLINE void note_addresses(u64 *context, struct sample_entry *entry)
{
	u64 instruction = instruction_of(context), in_kernel = instruction >> 63, depth = 0;

	if (in_kernel)
		depth = depth_of(k_bpf_get_stack(context, entry->addresses, MAX_DEPTH * 8, 0));
	entry->kernel_depth = depth ? depth : in_kernel;
	depth = FRESH(entry->kernel_depth) & MAX_DEPTH;
	depth = depth_of(k_bpf_get_stack(context, entry->addresses + depth, MAX_DEPTH * 8, BPF_F_USER_STACK));
	entry->user_depth = depth ? depth : !in_kernel;
	if (!AT_TRACEPOINT || !in_kernel)
		entry->addresses[0] = instruction;
}

/*
 * Hashes the top of the user stack, to tell the callers of one instruction apart. Return addresses differ in their
 * low bits, where a pointer that steps from page to page does not, and small numbers are none.
 */
INLINE u64 stack_fingerprint(u64 *context, u64 *scratch)
{
	u64 hash = stack_pointer_of(context), words = 0;

	if (!settings.ring_copies || instruction_of(context) >> 63)
		return 0;
	/* A read that passes the end of the stack fails as a whole. */
	while (words < FINGERPRINT_WORDS && !k_bpf_probe_read_user(scratch + words, WORDS_A_READ * 8, hash + words * 8))
		words += WORDS_A_READ;
	for (u32 i = 0; i < words; i++) {
		s64 negative_if_large = -(scratch[i] >> LOWEST_CODE_BITS);

		OPAQUE(negative_if_large); /* a branch here would multiply the verifier's work */
		hash = (hash + (scratch[i] & 0xfff & negative_if_large >> 63)) * HASH_MULTIPLIER;
	}
	return hash;
}

/* Returns how many of the samples that are due for a copy this one stands for, 0 or RING_WAS_FULL. */
INLINE u64 copy_period(struct sampler *sampler)
{
	u64 waiting = sampler->copies_sent - sampler->copies_read, step, period;

	if (!settings.ring_copies || waiting >= settings.ring_copies)
		return RING_WAS_FULL;
	step = waiting * RING_STEPS / settings.ring_copies;
	period = step > FREE_STEPS ? 1 << (step - FREE_STEPS) : 1;
	if (sampler->pacer.position >= sampler->pacer.block || period < sampler->pacer.block)
		begin_block(&sampler->pacer, period);
	return next_in_block(&sampler->pacer);
}

/* The ring's event asks for the user's registers and stack, which perf adds to the entry. */
INLINE int send_copy(u64 *context, struct sampler *sampler, struct sample_entry *entry)
{
	u64 depth = (FRESH(entry->kernel_depth) & MAX_DEPTH) + (FRESH(entry->user_depth) & MAX_DEPTH);

	if (k_bpf_perf_event_output(context, MAP(stack_rings), BPF_F_CURRENT_CPU, entry, (HEAD_WORDS + depth) * 8))
		return 0;
	sampler->copies_sent++;
	return 1;
}

INLINE int add_stack(u64 *context, struct sampler *sampler, struct sample_table *table, const struct task *task,
		     u64 weight)
{
	struct sample_entry *entry = draft_entry(table, task), *same;
	u64 *further, period, earlier, part;
	u32 *position;

	if (!entry)
		return 0;
	note_addresses(context, entry);
	further = entry->addresses + (FRESH(entry->kernel_depth) & MAX_DEPTH) + (FRESH(entry->user_depth) & MAX_DEPTH);
	further[0] = settings.keeps_each ? address_of(context) : stack_fingerprint(context, further + 1);
	part = further[0] ? SHARED_PART : SHARED_PART_WITHOUT_FINGERPRINT;
	entry->further_words = 1 + read_python_frames(context, task, further + 1);

	position = &table->index[hash_index(entry)];
	same = settings.keeps_each ? 0 : same_entry(table, position, entry);
	if (same && same->samples < same->most_samples)
		return add_to_entry(same, weight);
	period = entry->user_depth ? copy_period(sampler) : 0;
	if (same && (!period || period == RING_WAS_FULL))
		return add_to_entry(same, weight);
	if (!append_entry(table, position, entry, weight))
		return 0;
	earlier = same ? same->earlier_samples + same->samples : 0;
	entry->earlier_samples = earlier;
	entry->most_samples = 0;
	entry->copy_period = period ? RING_WAS_FULL : 0;
	if (period && period != RING_WAS_FULL && send_copy(context, sampler, entry)) {
		/* The samples that were passed over have gone to the earlier copy, if there is one. */
		entry->copy_period = same && same->most_samples ? 1 : period;
		/* A fixed number would lock on to a loop of its length. */
		entry->most_samples = 1 + (k_bpf_get_prandom_u32() * (earlier / part + 1) >> 32);
	}
	return 1;
}
