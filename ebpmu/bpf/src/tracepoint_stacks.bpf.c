/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Runs at a tracepoint, and adds a target's sample with its callers to this CPU's sample table. */
#define ADDRESS_SLOTS 512
#include "compat.h"
#include "sampling.h"
#include "python_records.h"

DECLARE_SETTINGS(struct sampling_settings);

#include "tasks.h"
#include "tracepoint_context.h"
#include "subsampling.h"
#include "sample_table.h"
#include "python_frames.h"
#include "stacks.h"

#define add_sample add_stack
#include "sample_writer.h"
#include "tracepoint_hit.h"

RAW_TP_PROGRAM int on_tracepoint(u64 *arguments)
{
	return handle_hit(arguments);
}
