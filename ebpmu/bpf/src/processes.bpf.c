/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Tells Python of each fork, exec and exit by serial number, and sends a new program's arguments.
 *
 * The hooks are attached after those of counting.bpf.c, so they run after them and find the task in `tasks`.
 *
 * No helper gives a tracepoint the user's stack pointer. But a new program has no page mapped yet, so its first
 * instruction faults, and a perf_event program does get the registers. The ABI then has argc and argv at that pointer.
 */
#include "compat.h"
#include "sampling.h"
#include "process_records.h"

DECLARE_SETTINGS(struct sampling_settings);
DECLARE_MAP(records);
DECLARE_MAP(lost_records);
DECLARE_MAP(entry_points);
DECLARE_MAP(drafts);

#include "tasks.h"
#include "sample_context.h"

#define MAX_ARG_STRINGS 0x7fffffff

INLINE struct task *possible_target(u64 pointer)
{
	struct task *task = k_bpf_map_lookup_elem(MAP(tasks), &pointer);

	if (task && settings.by_id && !(task->target_flags & (TARGET_THREAD | TARGET_PROCESS | TARGET_AFTER_EXEC)))
		return 0;
	return task;
}

INLINE void send(struct process_record *record, u64 size)
{
	u32 zero = 0;
	u64 *lost = k_bpf_map_lookup_elem(MAP(lost_records), &zero);

	if (!lost)
		return;
	record->lost = *lost;
	if (k_bpf_ringbuf_output(MAP(records), record, size, BPF_RB_NO_WAKEUP))
		__sync_fetch_and_add(lost, 1);
}

/* Runs at task_newtask(child, clone_flags). */
RAW_TP_PROGRAM int on_fork(u64 *arguments)
{
	u64 self = k_bpf_get_current_task(), flags = arguments[1];
	struct task *child = possible_target(arguments[0]), *parent = k_bpf_map_lookup_elem(MAP(tasks), &self);
	struct process_record record;

	if (!child || !parent)
		return 0;
	__builtin_memset(&record, 0, sizeof(record));
	record.kind = flags & CLONE_THREAD ? RECORD_THREAD : flags & CLONE_VM ? RECORD_VFORK : RECORD_FORK;
	record.process = child->process;
	record.task = parent->process;
	record.id = parent->pid;
	send(&record, sizeof(record));
	return 0;
}

/* Runs at sched_process_exec, where the saved instruction pointer is already the new program's entry point. */
RAW_TP_PROGRAM int on_exec(u64 *arguments)
{
	u64 self = k_bpf_get_current_task(), entry = 0;
	struct task *task = possible_target(self);
	struct process_record record;

	if (!task)
		return 0;
	__builtin_memset(&record, 0, sizeof(record));
	record.kind = RECORD_EXEC;
	record.process = task->process;
	send(&record, sizeof(record));
	k_bpf_get_stack(arguments, &entry, sizeof(entry), BPF_F_USER_STACK);
	k_bpf_map_update_elem(MAP(entry_points), &self, &entry, BPF_ANY);
	return 0;
}

/* Runs at sched_process_exit. taskstats has just sent a record of the task, whether it is a target or not. */
RAW_TP_PROGRAM int on_exit(u64 *arguments)
{
	u64 self = k_bpf_get_current_task(), host_ids = k_bpf_get_current_pid_tgid();
	struct task *task = possible_target(self);
	struct process_record record;

	__builtin_memset(&record, 0, sizeof(record));
	record.kind = RECORD_EXIT;
	record.id = host_ids;
	record.is_leader = is_leader(host_ids);
	if (task) {
		record.process = task->process;
		record.task = task->thread;
		k_bpf_map_delete_elem(MAP(entry_points), &self);
	}
	send(&record, sizeof(record));
	return 0;
}

/* Returns 0 if it cannot be read. Only a 32-bit program has its stack in the lowest 4 GiB. */
INLINE u64 stack_word(u64 stack, u64 index)
{
	u64 word = 0;

	if (stack >> 32)
		k_bpf_probe_read_user(&word, sizeof(u64), stack + index * sizeof(u64));
	else
		k_bpf_probe_read_user(&word, sizeof(u32), stack + index * sizeof(u32));
	return word;
}

/* The strings lie in a row, and the environment follows them. So the last one is read only up to its NUL. */
INLINE void send_arguments(u64 stack, const struct task *task)
{
	u32 zero = 0;
	struct arguments_record *draft = k_bpf_map_lookup_elem(MAP(drafts), &zero);
	u64 count = stack_word(stack, 0), first, last, size;
	long of_last;

	if (!draft || !count || count > MAX_ARG_STRINGS)
		return;
	first = stack_word(stack, 1);
	last = stack_word(stack, count);
	if (first <= stack || last < first)
		return;
	size = last - first;
	OPAQUE(size);
	if (size > MAX_ARGUMENT_BYTES)
		size = MAX_ARGUMENT_BYTES;
	if (k_bpf_probe_read_user(draft->text, size, first))
		return;
	/* One byte more than is kept shows whether the string ends there. */
	of_last = k_bpf_probe_read_user_str(draft->text + size, MAX_ARGUMENT_BYTES + 1, last);
	if (of_last <= 0)
		return;
	size += of_last;
	OPAQUE(size);
	draft->head.is_truncated = 0;
	if (size > MAX_ARGUMENT_BYTES) {
		draft->head.is_truncated = 1;
		size = MAX_ARGUMENT_BYTES;
	}
	draft->head.kind = RECORD_ARGUMENTS;
	draft->head.process = task->process;
	send(&draft->head, sizeof(draft->head) + size);
}

/* Runs at each page fault in user mode, so the usual one, which is for data, must cost no helper call. */
PERF_EVENT_PROGRAM int on_fault(u64 *context)
{
	u64 instruction = instruction_of(context), self, *entry;
	struct task task = {};
	int is_at_entry;

	if (instruction != address_of(context))
		return 0;
	self = k_bpf_get_current_task();
	entry = k_bpf_map_lookup_elem(MAP(entry_points), &self);
	if (!entry)
		return 0;
	/* If we have missed the first fault, the stack pointer has moved since. */
	is_at_entry = *entry == instruction;
	k_bpf_map_delete_elem(MAP(entry_points), &self);
	if (is_at_entry && is_current_a_target(&task))
		send_arguments(stack_pointer_of(context), &task);
	return 0;
}
