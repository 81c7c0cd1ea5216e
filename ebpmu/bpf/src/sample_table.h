/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Sums samples by thread and addresses, in a table of fixed size. */

DECLARE_MAP(samplers);
DECLARE_MAP(sample_tables);

#define ENTRY_WORDS (sizeof(struct sample_entry) / 8)
#define HEAD_WORDS (ENTRY_WORDS - ADDRESS_SLOTS)
/* A value that is loaded anew has no history, so the verifier walks what follows once and not per depth. */
#define FRESH(field) (*(volatile typeof(field) *)&(field))

INLINE u64 address_count(struct sample_entry *entry)
{
	return ((u64)FRESH(entry->kernel_depth) + FRESH(entry->user_depth) + FRESH(entry->further_words)) %
	       ADDRESS_SLOTS;
}

INLINE u64 address_at(const struct sample_entry *entry, u64 index)
{
	OPAQUE(index);
	return entry->addresses[index % ADDRESS_SLOTS];
}

INLINE u64 hash_index(struct sample_entry *entry)
{
	u64 hash = (entry->thread * HASH_MULTIPLIER + entry->shape) * HASH_MULTIPLIER, count = address_count(entry);

	for (u64 i = 0; i < count; i++)
		hash = (hash + address_at(entry, i)) * HASH_MULTIPLIER;
	return hash >> (64 - INDEX_BITS);
}

/* The hash only says where to look: a collision costs room, and never merges two stacks. */
INLINE int has_same_key(struct sample_entry *entry, struct sample_entry *other)
{
	u64 count = address_count(entry);

	if (entry->thread != other->thread || entry->shape != other->shape)
		return 0;
	for (u64 i = 0; i < count; i++)
		if (address_at(entry, i) != address_at(other, i))
			return 0;
	return 1;
}

INLINE struct sample_entry *entry_at(struct sample_table *table, u64 start)
{
	OPAQUE(start);
	if (start > settings.table_words - ENTRY_WORDS)
		return 0;
	OPAQUE(start); /* or the sum is formed before the check */
	return (struct sample_entry *)(table->words + start);
}

/* A new entry is built behind the last, where there is always room for one more. The caller adds the addresses. */
INLINE struct sample_entry *draft_entry(struct sample_table *table, const struct task *task)
{
	struct sample_entry *entry = entry_at(table, table->used_words);

	if (entry) {
		entry->thread = task->thread;
		entry->event = settings.event;
		entry->renames = task->renames;
		entry->further_words = 0;
	}
	return entry;
}

/* Returns the latest entry with the draft's key, if the index still has it. */
INLINE struct sample_entry *same_entry(struct sample_table *table, u32 *position, struct sample_entry *draft)
{
	struct sample_entry *existing = entry_at(table, (u64)*position - 1);

	return existing && has_same_key(draft, existing) ? existing : 0;
}

INLINE int add_to_entry(struct sample_entry *entry, u64 weight)
{
	entry->samples++;
	entry->weight += weight;
	entry->last_ns = k_bpf_ktime_get_ns();
	return 1;
}

/* Keeps the draft as a new entry. Returns 0 if there is no room. */
INLINE int append_entry(struct sample_table *table, u32 *position, struct sample_entry *entry, u64 weight)
{
	u64 end = table->used_words + HEAD_WORDS + address_count(entry);

	if (!entry_at(table, end))
		return 0;
	entry->samples = 1;
	entry->weight = weight;
	entry->first_ns = entry->last_ns = k_bpf_ktime_get_ns();
	*position = table->used_words + 1;
	table->used_words = end;
	return 1;
}

/* Adds the draft to the entry with the same key, or keeps it as a new one. Returns 0 if there is no room. */
INLINE int commit_entry(struct sample_table *table, struct sample_entry *entry, u64 weight)
{
	u32 *position = &table->index[hash_index(entry)];
	struct sample_entry *existing = same_entry(table, position, entry);

	return existing ? add_to_entry(existing, weight) : append_entry(table, position, entry, weight);
}
