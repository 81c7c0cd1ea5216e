/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Runs at a tracepoint, and adds the place where a target hit it to this CPU's sample table. */
#define ADDRESS_SLOTS 8
#include "compat.h"
#include "sampling.h"

DECLARE_SETTINGS(struct sampling_settings);

#include "tasks.h"
#include "tracepoint_context.h"
#include "subsampling.h"
#include "sample_table.h"

/* The place lies below the frames that have called this program, which Python drops. */
INLINE int add_sample(u64 *context, struct sampler *sampler, struct sample_table *table, const struct task *task,
		      u64 weight)
{
	struct sample_entry *entry = draft_entry(table, task);
	long bytes;

	if (!entry)
		return 0;
	entry->kernel_depth = 0;
	entry->user_depth = settings.is_system_call;
	if (settings.is_system_call) {
		entry->addresses[0] = instruction_of(context);
	} else {
		bytes = k_bpf_get_stack(context, entry->addresses, (ADDRESS_SLOTS - 1) * 8, 0);
		entry->kernel_depth = bytes > 0 ? (u64)bytes / 8 : 1;
	}
	return commit_entry(table, entry, weight);
}

#include "sample_writer.h"
#include "tracepoint_hit.h"

RAW_TP_PROGRAM int on_tracepoint(u64 *arguments)
{
	return handle_hit(arguments);
}
