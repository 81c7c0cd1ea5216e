/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Caches each task's row and fast slot under its pointer, so that most switches need no helper and no hash lookup.
 * Each fact is mixed with the pointer into one word, which cannot tear. A cache miss only costs time.
 */

DECLARE_MAP(task_cache);
DECLARE_MAP(fast_slots);

#define GENERATION_MULTIPLIER 0xc2b2ae3d27d4eb4fULL
#define NO_ROW 0 /* the row under which a bystander is cached */

INLINE u64 cache_generation(void)
{
	struct control *control = get_control();

	return control ? control->cache_generation * GENERATION_MULTIPLIER : 0;
}

/* This also invalidates an entry that another CPU is about to write, since that CPU read the generation first. */
INLINE void invalidate_task_cache(void)
{
	struct control *control = get_control();

	if (control)
		__sync_fetch_and_add(&control->cache_generation, 1);
}

INLINE u32 hash_index(u64 pointer, u32 bits)
{
	return pointer * HASH_MULTIPLIER >> (64 - bits);
}

INLINE struct cache_entry *cache_entry_of(u64 pointer)
{
	u32 index = hash_index(pointer, TASK_CACHE_BITS);

	return k_bpf_map_lookup_elem(MAP(task_cache), &index);
}

INLINE u64 cache_word(u64 pointer, u64 fact, u64 generation)
{
	return pointer + fact * HASH_MULTIPLIER + generation;
}

/* Helpers describe only the task that leaves, so the row of the one that comes has to come from the cache. */
INLINE int is_in_row(u64 pointer, u64 row, u64 generation)
{
	struct cache_entry *entry = cache_entry_of(pointer);

	return entry && entry->row == cache_word(pointer, row, generation);
}

INLINE void cache_row(u64 pointer, u64 row, u64 generation)
{
	struct cache_entry *entry = cache_entry_of(pointer);
	u64 word = cache_word(pointer, row, generation);

	/* Writing the same word again would take the cache line from the other CPUs. */
	if (entry && entry->row != word)
		entry->row = word;
}

INLINE void uncache_task(u64 pointer)
{
	struct cache_entry *entry = cache_entry_of(pointer);

	if (entry)
		entry->row = entry->slot = 0;
}

INLINE struct fast_slot *fast_slot_of(const struct cpu_state *cpu, u64 pointer)
{
	u32 index = cpu->first_slot + hash_index(pointer, FAST_SLOT_BITS);

	return k_bpf_map_lookup_elem(MAP(fast_slots), &index);
}

INLINE void uncache_slot(u64 pointer)
{
	struct cache_entry *entry = cache_entry_of(pointer);

	if (entry)
		entry->slot = 0;
}

/* The first task to ask keeps the slot until the next flush. */
INLINE void claim_slot(const struct cpu_state *cpu, u64 pointer, const struct delta_key *key, u64 row, u64 generation)
{
	struct fast_slot *slot = fast_slot_of(cpu, pointer);
	struct cache_entry *entry = cache_entry_of(pointer);

	if (!slot || !entry)
		return;
	if (!slot->key.thread) {
		slot->key = *key;
		slot->row = row;
	}
	if (slot->key.thread == key->thread && slot->key.cgroup == key->cgroup && slot->key.name[0] == key->name[0] &&
	    slot->key.name[1] == key->name[1])
		entry->slot = cache_word(pointer, cpu->stamp, generation);
}
