/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Runs at each fault, and tells counting.bpf.c that the slice has had one. fault_notice.h explains it. */
#include "compat.h"
#include "counting.h"

DECLARE_SETTINGS(struct counting_settings);
DECLARE_MAP(cpus);

PERF_EVENT_PROGRAM int on_fault(void *context)
{
	u32 number = k_bpf_get_smp_processor_id();
	struct cpu_state *cpu = k_bpf_map_lookup_elem(MAP(cpus), &number);

	if (cpu) {
		cpu->may_have_faulted = 1;
		cpu->preempted = 0;
	}
	return 0;
}
