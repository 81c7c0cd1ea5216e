/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Hands a target's hit of a tracepoint to the add_sample of the file that includes this. */

INLINE int is_sampled_call(u64 *arguments)
{
	u32 number = settings.is_call_exit ? exiting_call(arguments) : arguments[1];

	return number == settings.system_call && !is_32_bit_call(arguments);
}

INLINE int handle_hit(u64 *arguments)
{
	u32 cpu = k_bpf_get_smp_processor_id();
	struct sampler *sampler;
	struct task task = {};
	u64 weight;

	if (settings.is_system_call && !is_sampled_call(arguments))
		return 0;
	sampler = k_bpf_map_lookup_elem(MAP(samplers), &cpu);
	if (!sampler || !sampler->takes_tracepoints || !k_bpf_get_current_pid_tgid() || !is_current_a_target(&task))
		return 0;
	weight = subsampled_weight(&sampler->subsamplers[settings.event % MAX_SAMPLED_EVENTS]);
	if (settings.counts_ns)
		weight *= arguments[1];
	if (!weight)
		return 0;
	/* Some kernels can preempt us, so a test followed by a store would admit two tasks. */
	__sync_fetch_and_add(&sampler->tracepoints_at_work, 1);
	FENCE();
	if (sampler->tracepoints_at_work == 1)
		write_sample(arguments, cpu, sampler, &task, weight);
	else
		sampler->nested++;
	FENCE();
	__sync_fetch_and_add(&sampler->tracepoints_at_work, -1);
	return 0;
}
