/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Samples the waits of targets. A stack is taken when its task comes back, so the wait's length is known by then,
 * and neither its kernel nor its user frames have changed.
 *
 * A wait that is shorter than a threshold has the chance length/threshold and the weight threshold. Any other is a
 * sample of its own length. The threshold depends only on earlier samples, so the weights have no bias.
 */
#define ADDRESS_SLOTS 1024
#include "compat.h"
#include "sampling.h"
#include "python_records.h"
#include "off_cpu_records.h"

/* `period` is the nanoseconds from one sample to the next, and `subsample_after` the size of a burst. */
DECLARE_SETTINGS(struct sampling_settings);
DECLARE_MAP(off_cpu_tasks);
DECLARE_MAP(off_cpu_control);
DECLARE_MAP(off_cpu_cpus);

#include "tasks.h"
#include "sample_context.h"
#include "subsampling.h"
#include "sample_table.h"
#include "python_frames.h"
#include "stacks.h"

#define SAMPLE_WORDS (sizeof(struct off_cpu_sample) / 8)
#define FIRST_THRESHOLD_NS 1000ULL
#define SAMPLES_A_DOUBLING 8
#define MOST_DOUBLINGS 17

INLINE struct off_cpu_control *off_cpu_control(void)
{
	u32 zero = 0;

	return k_bpf_map_lookup_elem(MAP(off_cpu_control), &zero);
}

/* Bystanders get entries too, since nothing tells whether a task that has not run yet is a target. */
INLINE struct off_cpu_task *find_or_add_wait(u64 pointer)
{
	struct off_cpu_task *wait = k_bpf_map_lookup_elem(MAP(off_cpu_tasks), &pointer);

	if (!wait) {
		struct off_cpu_task unknown = {};

		k_bpf_map_update_elem(MAP(off_cpu_tasks), &pointer, &unknown, BPF_NOEXIST);
		wait = k_bpf_map_lookup_elem(MAP(off_cpu_tasks), &pointer);
	}
	if (!wait) {
		struct off_cpu_control *control = off_cpu_control();

		if (control)
			control->was_full = 1;
	}
	return wait;
}

INLINE struct off_cpu_cpu *this_cpu(void)
{
	u32 number = k_bpf_get_smp_processor_id();

	return k_bpf_map_lookup_elem(MAP(off_cpu_cpus), &number);
}

INLINE int begin_wait(u64 pointer, enum off_cpu_state state, u64 now)
{
	struct off_cpu_control *control = off_cpu_control();
	struct off_cpu_task *wait;

	if (!control || (control->is_ending && !control->began_ns) || !(wait = find_or_add_wait(pointer)))
		return 0;
	/* A wait after the end is no sample. Without an entry it would pass for one that is older than the trace. */
	if (control->is_ending)
		wait->state = OFF_CPU_RUNNING;
	else
		*wait = (struct off_cpu_task){now, 0, state};
	return 0;
}

/* The next task's wait ends here, as it does for the exact totals, though its stack is taken a little later. */
INLINE int note_switch(u64 *arguments, enum off_cpu_state state)
{
	struct off_cpu_cpu *cpu = this_cpu();

	if (!cpu)
		return 0;
	cpu->next = arguments[2];
	cpu->switched_ns = k_bpf_ktime_get_ns();
	return k_bpf_get_current_pid_tgid() ? begin_wait(arguments[1], state, cpu->switched_ns) : 0;
}

/* Runs at sched_switch(preempt, prev, next). `preempt` is also false for a preemption of user code. */
RAW_TP_PROGRAM int on_switch(u64 *arguments)
{
	return note_switch(arguments, arguments[0] ? OFF_CPU_RUNNABLE : OFF_CPU_UNKNOWN);
}

/* prev_state is the fourth argument from Linux 5.18, commit 9c2136be0878. */
RAW_TP_PROGRAM int on_state_switch(u64 *arguments)
{
	return note_switch(arguments, arguments[0] || !arguments[3] ? OFF_CPU_RUNNABLE : OFF_CPU_BLOCKED);
}

/* Runs at sched_wakeup_new(task). */
RAW_TP_PROGRAM int on_birth(u64 *arguments)
{
	return begin_wait(arguments[0], OFF_CPU_RUNNABLE, k_bpf_ktime_get_ns());
}

/* Runs at sched_wakeup(task), which also fires for a task that has not left its CPU yet. */
RAW_TP_PROGRAM int on_wakeup(u64 *arguments)
{
	struct off_cpu_task *wait = find_or_add_wait(arguments[0]);

	if (wait && !wait->woken_ns)
		wait->woken_ns = k_bpf_ktime_get_ns();
	return 0;
}

/* Runs at sched_process_free(task). */
RAW_TP_PROGRAM int on_free(u64 *arguments)
{
	u64 pointer = arguments[0];

	k_bpf_map_delete_elem(MAP(off_cpu_tasks), &pointer);
	return 0;
}

/* The second half of the ring raises the threshold too, so that every sample has room for a copy of its stack. */
INLINE u64 doublings_for_ring(const struct sampler *sampler)
{
	u64 waiting = sampler->copies_sent - sampler->copies_read, half = settings.ring_copies / 2;

	return half && waiting > half ? (waiting - half) * (MOST_DOUBLINGS + 3) / half : 0;
}

/* Returns the weight of a wait, or 0 if it is no sample. Past a burst, the threshold rises until the rate is met. */
INLINE u64 weight_of(u64 length_ns, u64 until_ns, u64 now, u64 least_doublings, u64 chance)
{
	u64 burst_end = now + settings.subsample_after * settings.period, doublings, threshold;

	doublings = if_negative(burst_end - until_ns, until_ns - burst_end) / (SAMPLES_A_DOUBLING * settings.period);
	doublings += if_negative(doublings - least_doublings, least_doublings - doublings);
	threshold = at_most(FIRST_THRESHOLD_NS << at_most(doublings, MOST_DOUBLINGS), LONG_WAIT_NS);
	if (!doublings || length_ns >= threshold)
		return length_ns;
	return chance * threshold >> 32 < length_ns ? threshold : 0;
}

INLINE void count_sample(u64 *until_ns, u64 weight, u64 now)
{
	u64 most = now + (settings.subsample_after + (MOST_DOUBLINGS + 1) * SAMPLES_A_DOUBLING) * settings.period;

	if (weight)
		*until_ns = at_most(now + if_negative(now - *until_ns, *until_ns - now) + settings.period, most);
}

/* Each wait is an entry of its own, since it has its own times. Returns 0 if there is no room. */
INLINE int add_wait(u64 *context, struct sampler *sampler, struct sample_table *table, const struct task *task,
		    const struct off_cpu_sample *sample)
{
	u64 *further, depth;
	struct sample_entry *entry = draft_entry(table, task);
	u32 position;

	if (!entry)
		return 0;
	entry->kernel_depth = depth_of(k_bpf_get_stack(context, entry->addresses, MAX_DEPTH * 8, 0));
	depth = FRESH(entry->kernel_depth) & MAX_DEPTH;
	entry->user_depth =
		depth_of(k_bpf_get_stack(context, entry->addresses + depth, MAX_DEPTH * 8, BPF_F_USER_STACK));
	further = entry->addresses + (FRESH(entry->kernel_depth) & MAX_DEPTH) + (FRESH(entry->user_depth) & MAX_DEPTH);
	*(struct off_cpu_sample *)further = *sample;
	entry->further_words = SAMPLE_WORDS + read_python_frames(context, task, further + SAMPLE_WORDS);
	if (!append_entry(table, &position, entry, sample->blocked_weight + sample->queued_weight))
		return 0;
	entry->most_samples = 1;
	entry->copy_period = entry->user_depth && send_copy(context, sampler, entry) ? 1 : RING_WAS_FULL;
	return 1;
}

/* Preemption is off here. The programs of sampled events can interrupt us, but they have maps of their own. */
INLINE int end_wait(u64 *context)
{
	u32 number = k_bpf_get_smp_processor_id(), table_index;
	struct sampler *sampler = k_bpf_map_lookup_elem(MAP(samplers), &number);
	struct off_cpu_cpu *cpu = this_cpu();
	struct off_cpu_control *control = off_cpu_control();
	struct off_cpu_sample sample;
	struct sample_table *table;
	struct off_cpu_task *wait;
	struct task task = {};
	u64 self = k_bpf_get_current_task(), now, began_ns, state = OFF_CPU_UNKNOWN, least, chance;

	if (!cpu || !sampler || !control || !k_bpf_get_current_pid_tgid())
		return 0;
	began_ns = FRESH(control->began_ns);
	if (!began_ns && control->is_ending)
		return 0;
	wait = find_or_add_wait(self);
	if (wait) {
		state = wait->state;
		wait->state = OFF_CPU_RUNNING;
	}
	if (state == OFF_CPU_RUNNING || !began_ns || !cpu->is_traced)
		return 0;
	if (!wait || (!wait->left_ns && control->was_full)) {
		if (is_current_a_target(&task))
			__sync_fetch_and_add(&control->left_out, 1);
		return 0;
	}

	/* Some VMs hide a switch or a wake-up. */
	sample.returned_ns = now =
		cpu->next == self && cpu->switched_ns > wait->left_ns ? cpu->switched_ns : k_bpf_ktime_get_ns();
	sample.left_ns = wait->left_ns > began_ns ? wait->left_ns : began_ns;
	sample.woken_ns = state == OFF_CPU_RUNNABLE ? 0 : wait->woken_ns;
	if (!sample.woken_ns && state == OFF_CPU_BLOCKED)
		sample.woken_ns = now;
	if (sample.woken_ns < sample.left_ns)
		sample.woken_ns = sample.left_ns;
	if (now < sample.woken_ns)
		return 0;
	least = doublings_for_ring(sampler);
	/* With one random number for both, the two events mostly pick the same waits, and so share their stacks. */
	chance = k_bpf_get_prandom_u32();
	sample.blocked_weight = weight_of(sample.woken_ns - sample.left_ns, cpu->blocked_until_ns, now, least, chance);
	sample.queued_weight = weight_of(now - sample.woken_ns, cpu->queued_until_ns, now, least, chance);
	if (!(sample.blocked_weight | sample.queued_weight) || !is_current_a_target(&task))
		return 0;
	count_sample(&cpu->blocked_until_ns, sample.blocked_weight, now);
	count_sample(&cpu->queued_until_ns, sample.queued_weight, now);

	sampler->seqcount++;
	FENCE();
	table_index = number * 2 + sampler->buffer;
	table = k_bpf_map_lookup_elem(MAP(sample_tables), &table_index);
	if (!table || !add_wait(context, sampler, table, &task, &sample))
		sampler->dropped++;
	FENCE();
	sampler->seqcount++;
	return 0;
}

/* Runs at sched_exit_tp(is_switch), which Linux has from 6.15. It ends __schedule even if the task has stayed. */
RAW_TP_PROGRAM int on_return(u64 *arguments)
{
	return arguments[0] ? end_wait(arguments) : 0;
}

/* Older kernels have no tracepoint in the task that comes, so this runs at finish_task_switch. */
KPROBE_PROGRAM int on_kprobe(u64 *registers)
{
	return end_wait(registers);
}
