/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Hands a target's sample to the add_sample of the file that includes this. */
#include "sample_writer.h"

/* perf writes its own record only if we return 1. */
INLINE int handle_overflow(u64 *context)
{
	u32 cpu = k_bpf_get_smp_processor_id();
	struct sampler *sampler = k_bpf_map_lookup_elem(MAP(samplers), &cpu);
	struct task task = {};
	u64 weight;

	if (!sampler)
		return 0;
	count_overflow(context, sampler);
	if (!k_bpf_get_current_pid_tgid() || !is_current_a_target(&task))
		return 0;
	if (settings.period || settings.frequency)
		weight = subsampled_weight(&sampler->subsamplers[settings.event % MAX_SAMPLED_EVENTS]);
	else
		weight = period_of(context);
	if (!weight)
		return 0;
	if (settings.streams) {
		sampler->streamed++;
		return 1;
	}
	write_sample(context, cpu, sampler, &task, weight);
	return 0;
}
