/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Keeps each CPU's latest turns, and divides a wait for that CPU among their holders.
 *
 * The last EXACT_TURNS turns of a wait are charged exactly, or fewer if they are short. What comes before them is
 * charged to the holders at evenly spaced moments, one a millisecond. That has no bias, and bounds both our work and
 * the pairs that Python has to read. A moment that `recent` has forgotten is looked up in `sampled`, which reaches
 * back a second however often the CPU switches. A gap blames nobody.
 */

#define EXACT_TURNS 16
#define EXACT_SHORT_TURNS 2
#define SHORT_TURN_NS 100000
#define MOST_SAMPLES 8
#define GRID_BITS 20
#define RECENT_MASK ((1 << RECENT_TURN_BITS) - 1)
#define SAMPLED_MASK ((1 << SAMPLED_TURN_BITS) - 1)

INLINE u64 later(u64 one, u64 other)
{
	return one > other ? one : other;
}

INLINE u64 earlier(u64 one, u64 other)
{
	return one < other ? one : other;
}

INLINE u64 mixed(u64 hash, u64 word)
{
	hash = (hash ^ word) * HASH_MULTIPLIER;
	return hash ^ hash >> 32;
}

INLINE u64 hash_of_names(const struct identity *who)
{
	return mixed(mixed(mixed(0, who->cgroup), who->name[0]), who->name[1]);
}

/* Tasks with the same value are in the same row, and under the same CPU quota. */
INLINE u64 row_hash(const struct identity *who)
{
	if (settings.granularity == BY_CGROUP)
		return who->cgroup;
	if (settings.granularity == BY_PROCESS)
		return mixed(mixed(0, who->cgroup), who->process);
	return mixed(hash_of_names(who), who->thread);
}

INLINE void add_turn(struct run_queue *queue, const struct identity *holder, u64 start_ns, u64 end_ns)
{
	struct turn *turn = &queue->recent[queue->newest_recent & RECENT_MASK];

	if (!settings.blames)
		return;
	if (turn->end_ns == start_ns && row_hash(&turn->holder) == row_hash(holder)) {
		turn->end_ns = end_ns;
	} else {
		queue->recent[(queue->newest_recent + 1) & RECENT_MASK] = (struct turn){start_ns, end_ns, *holder};
		FENCE();
		queue->newest_recent++;
	}
	if (start_ns >> GRID_BITS != end_ns >> GRID_BITS) {
		queue->sampled[(queue->newest_sampled + 1) & SAMPLED_MASK] = (struct turn){start_ns, end_ns, *holder};
		FENCE();
		queue->newest_sampled++;
	}
}

/*
 * Returns the index of the last turn that began before that time. No index may be computed from a time, only chosen
 * by comparing it: the verifier of Linux 6.12 would then track the range of every time, and run out of states.
 */
INLINE u64 search(const struct turn *ring, u64 newest, u32 bits, u64 time_ns)
{
	u64 index = newest + 1;

#pragma unroll
	for (u32 bit = 1; bit <= bits; bit++) {
		u64 at = index + (1 << (bits - bit));

		OPAQUE(at);
		if (ring[at & ((1 << bits) - 1)].start_ns < time_ns)
			index = at;
	}
	OPAQUE(index);
	return index;
}

/* Says whose wait is being divided, and where the parts go. */
struct blame {
	struct waits_control *control;
	struct wait_record *record;
	u64 buffer;
	u64 scope;
};

/* Threads of one row wait on several CPUs at once, so a delay has several writers. */
INLINE void blame_holder(const struct blame *blame, const struct identity *holder, u64 ns)
{
	struct delay_key key = {blame->record->row, row_hash(holder), blame->scope};
	void *delays = blame->buffer ? MAP(delays_1) : MAP(delays_0);
	struct delay *delay;

	if (!holder->thread) {
		blame->record->sums.idle_ns += ns;
		return;
	}
	if (key.holding_row == key.waiting_row) {
		blame->record->sums.own_ns += ns;
		return;
	}
	delay = k_bpf_map_lookup_elem(delays, &key);
	/* To insert into a full map takes every CPU's lock. */
	if (!delay && !blame->control->delays_are_full[blame->buffer & 1]) {
		struct delay first = {blame->record->who, *holder};

		if (k_bpf_map_update_elem(delays, &key, &first, BPF_NOEXIST) == -E2BIG)
			blame->control->delays_are_full[blame->buffer & 1] = 1;
		delay = k_bpf_map_lookup_elem(delays, &key);
	}
	if (delay)
		__sync_fetch_and_add(&delay->ns, ns);
	else
		__sync_fetch_and_add(&blame->control->losses[WAIT_LOSS_DELAYS_FULL], 1);
}

/* Returns the turn at a moment of a wait that ended at end_ns, or at a moment that can stand for it. */
INLINE const struct turn *turn_at(const struct run_queue *queue, u64 time_ns, u64 end_ns)
{
	u64 oldest_ns = queue->recent[(queue->newest_recent + 1) & RECENT_MASK].start_ns;
	u64 on_grid_ns = ((time_ns >> GRID_BITS) + 1) << GRID_BITS;
	const struct turn *turn;

	if (time_ns <= oldest_ns)
		time_ns = on_grid_ns < end_ns || end_ns <= oldest_ns ? on_grid_ns
								     : end_ns - time_ns % (end_ns - oldest_ns);
	if (time_ns > oldest_ns)
		turn = &queue->recent[search(queue->recent, queue->newest_recent, RECENT_TURN_BITS, time_ns) &
				      RECENT_MASK];
	else
		turn = &queue->sampled[search(queue->sampled, queue->newest_sampled, SAMPLED_TURN_BITS, time_ns) &
				       SAMPLED_MASK];
	return turn->start_ns < time_ns && time_ns <= turn->end_ns ? turn : 0;
}

INLINE void blame_by_samples(const struct blame *blame, const struct run_queue *queue, u64 start_ns, u64 end_ns)
{
	u64 length_ns = end_ns - start_ns, time_ns;
	u64 step_ns = length_ns / earlier((length_ns >> GRID_BITS) + 1, MOST_SAMPLES);

	if (!step_ns)
		return;
	time_ns = start_ns + 1 + k_bpf_get_prandom_u32() % step_ns;
#pragma nounroll
	for (u32 i = 0; i < MOST_SAMPLES && length_ns >= step_ns; i++, time_ns += step_ns) {
		const struct turn *turn = turn_at(queue, time_ns, end_ns);

		length_ns -= step_ns;
		if (turn && turn->holder.thread != blame->record->who.thread) {
			blame_holder(blame, &turn->holder, step_ns);
			blame->record->sums.estimated_ns += step_ns;
		}
	}
}

INLINE void blame_turns(const struct blame *blame, const struct run_queue *queue, u64 start_ns, u64 end_ns)
{
	u64 index = queue->newest_recent, short_turns = 0;

	if (!settings.blames)
		return;
	if (queue->recent[index & RECENT_MASK].start_ns >= end_ns)
		index = search(queue->recent, index, RECENT_TURN_BITS, end_ns);
#pragma nounroll
	for (u32 i = 0; i < EXACT_TURNS && short_turns < EXACT_SHORT_TURNS; i++, index--) {
		const struct turn *turn;
		u64 from_ns, to_ns;

		OPAQUE(index);
		turn = &queue->recent[index & RECENT_MASK];
		if (turn->start_ns >= end_ns)
			break; /* it has been overwritten */
		from_ns = later(start_ns, turn->start_ns);
		to_ns = earlier(end_ns, turn->end_ns);
		if (to_ns > from_ns)
			blame_holder(blame, &turn->holder, to_ns - from_ns);
		if (from_ns == start_ns)
			return;
		if (end_ns - from_ns < SHORT_TURN_NS)
			short_turns++;
		end_ns = from_ns;
	}
	blame_by_samples(blame, queue, start_ns, end_ns);
}
