/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Counts tracepoints where they fire, and charges each hit to the current task. A switch has nothing to read, and
 * a thread takes room only for the events that it has caused.
 *
 * A tracepoint can fire in an interrupt, so these programs nest, and every sum that they share is atomic.
 */
#include "compat.h"
#include "counting.h"
#include "tracepoint_records.h"

DECLARE_SETTINGS(struct tracepoint_settings);
DECLARE_MAP(call_slots);
DECLARE_MAP(cpus);
DECLARE_MAP(tracepoint_cpus);
DECLARE_MAP(hits_0);
DECLARE_MAP(hits_1);

#include "tasks.h"
#include "task_cache.h"
#include "current_target.h"
#include "system_calls.h"

INLINE struct hit_totals *totals_of(struct tracepoint_cpu *cpu, u64 buffer, u64 slot)
{
	OPAQUE(buffer);
	OPAQUE(slot);
	return &cpu->totals[buffer & 1][slot % MAX_TRACEPOINTS];
}

/* Returns whether the hash had room. */
INLINE int add_to_hash(struct tracepoint_cpu *cpu, u64 buffer, const struct hit_key *key, const struct hits *more)
{
	void *map = buffer ? MAP(hits_1) : MAP(hits_0);
	struct hits *hits = k_bpf_map_lookup_elem(map, key);
	struct hit_totals *totals = totals_of(cpu, buffer, key->slot);

	if (!hits) {
		struct hits none = {0, more->process, more->tid, more->pid};

		k_bpf_map_update_elem(map, key, &none, BPF_NOEXIST);
		hits = k_bpf_map_lookup_elem(map, key);
	}
	if (!hits) {
		__sync_fetch_and_add(&totals->unattributed, more->count);
		count_loss(LOSS_MAP_FULL);
		return 0;
	}
	__sync_fetch_and_add(&hits->count, more->count);
	__sync_fetch_and_add(&totals->targets, more->count);
	return 1;
}

INLINE int is_same_key(const struct hit_key *a, const struct hit_key *b)
{
	return a->thread == b->thread && a->slot == b->slot && a->cgroup == b->cgroup && a->name[0] == b->name[0] &&
	       a->name[1] == b->name[1];
}

/*
 * Only a key that is in the hash gets cached, so there is room for its count when another takes its place.
 * Returns whether `cached`, which may be null, now has the task's key.
 */
INLINE int add_to_thread(struct tracepoint_cpu *cpu, u64 buffer, struct cached_hits *cached, const struct task *task,
			 struct hit_key *key, u64 amount)
{
	struct hits hits = {amount, task->process, task->tid, task->pid};

	key->cgroup = k_bpf_get_current_cgroup_id();
	if (settings.names_tasks) {
		key->thread = task->thread;
		k_bpf_get_current_comm(key->name, sizeof(key->name));
	} else {
		key->thread = k_bpf_get_smp_processor_id(); /* or all CPUs would write one cache line */
	}
	if (cached && is_same_key(&cached->key, key)) {
		cached->hits.count += amount;
		return 1;
	}
	if (!add_to_hash(cpu, buffer, key, &hits) || !cached)
		return 0;
	if (cached->hits.count)
		add_to_hash(cpu, buffer, &cached->key, &cached->hits);
	hits.count = 0;
	cached->hits = hits;
	cached->key = *key;
	return 1;
}

/* The cache is left to a program that finds no other at work, so it needs no atomics. Any other gets null. */
INLINE struct cached_hits *cached_hits_of(struct tracepoint_cpu *cpu, u64 buffer, u64 pointer, u32 slot)
{
	u64 index = hash_index(pointer, CACHED_HITS_BITS) + slot;

	if (cpu->writers != 1)
		return 0;
	OPAQUE(index);
	return &cpu->cached[buffer & 1][index % (1 << CACHED_HITS_BITS)];
}

/*
 * A task that has a fast slot is a target, and loses the slot when its name or cgroup changes. So while this
 * returns the same word, its key is the same. It returns 0 for a task without one.
 */
INLINE u64 fast_slot_word(const struct cpu_state *counting, u64 pointer)
{
	struct cache_entry *entry = cache_entry_of(pointer);
	u64 word = cache_word(pointer, counting->stamp, cache_generation());

	return entry && entry->slot == word ? word : 0;
}

INLINE void charge_hit(struct tracepoint_cpu *cpu, const struct cpu_state *counting, u32 slot, u64 amount)
{
	u64 pointer = k_bpf_get_current_task(), buffer = counting->buffer, word;
	struct cached_hits *cached;

	OPAQUE(buffer);
	word = fast_slot_word(counting, pointer);
	cached = cached_hits_of(cpu, buffer, pointer, slot);
	FENCE();
	if (cached && word && cached->fast_slot_word == word && cached->key.slot == slot) {
		cached->hits.count += amount;
	} else {
		struct hit_key key = {.scope = counting->scope, .slot = slot};
		struct task task = {};

		if (!k_bpf_get_current_pid_tgid() || !is_current_a_target(&task))
			__sync_fetch_and_add(&totals_of(cpu, buffer, slot)->others, amount);
		else if (add_to_thread(cpu, buffer, cached, &task, &key, amount))
			cached->fast_slot_word = word;
	}
}

INLINE int count_hit(u32 slot, u64 amount)
{
	u32 number = k_bpf_get_smp_processor_id();
	struct tracepoint_cpu *cpu = k_bpf_map_lookup_elem(MAP(tracepoint_cpus), &number);
	struct cpu_state *counting = k_bpf_map_lookup_elem(MAP(cpus), &number);

	if (!cpu || !counting || !counting->counting)
		return 0;
	/* Python empties a buffer only after a flush has moved the CPU to the other, and has then seen no writer. */
	__sync_fetch_and_add(&cpu->writers, 1);
	FENCE();
	charge_hit(cpu, counting, slot, amount);
	FENCE();
	__sync_fetch_and_add(&cpu->writers, -1);
	return 0;
}

INLINE int count_call(u64 *arguments, u64 number, int is_exit)
{
	u32 zero = 0, slot;
	struct system_call_slots *slots = k_bpf_map_lookup_elem(MAP(call_slots), &zero);

	if (!slots || number >= SYSTEM_CALLS)
		return 0;
	OPAQUE(number);
	slot = (is_exit ? slots->on_exit : slots->on_enter)[number % SYSTEM_CALLS];
	return slot && !is_32_bit_call(arguments) ? count_hit(slot - 1, 1) : 0;
}

RAW_TP_PROGRAM int on_sys_enter(u64 *arguments)
{
	return count_call(arguments, (u32)arguments[1], 0);
}

RAW_TP_PROGRAM int on_sys_exit(u64 *arguments)
{
	return count_call(arguments, exiting_call(arguments), 1);
}

/* Nothing tells a program which tracepoint has run it, so each gets a copy of its own. */
RAW_TP_PROGRAM int on_hit(u64 *arguments)
{
	return count_hit(copy_number(), 1);
}

/* Runs at sched_stat_runtime(task, nanoseconds) and its kin. */
RAW_TP_PROGRAM int on_duration(u64 *arguments)
{
	return count_hit(copy_number(), arguments[1]);
}
