/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Tells whether a slice can have had a fault, so that one without need not read the counters of faults.
 *
 * on_fault, in fault_notice.bpf.c, only takes notice, and the counts are still perf's. The kernel skips that program
 * while a map's system call is at work on the CPU (bpf_prog_active). Such a call does not sleep, so it lasts into
 * another task's slice only if it is preempted. Every slice is therefore read until a preempted task is back, or until
 * on_fault has run again.
 */

#define UNKNOWN_TASKS 1 /* matches no pointer */

/* Every switch must call this, also one that reads nothing. */
INLINE void follow_preemption(struct cpu_state *cpu, int is_preempted, u64 self, u64 next)
{
	if (cpu->preempted)
		cpu->may_have_faulted = 1;
	if (cpu->preempted == next)
		cpu->preempted = 0;
	if (is_preempted)
		cpu->preempted = cpu->preempted ? UNKNOWN_TASKS : self;
}

/* Returns whether the counters of faults are as they were at the last call. */
INLINE int take_no_faults(struct cpu_state *cpu)
{
	if (!settings.has_faults || (cpu->notices_faults && !cpu->may_have_faulted))
		return 1;
	cpu->may_have_faulted = 0;
	return 0;
}
