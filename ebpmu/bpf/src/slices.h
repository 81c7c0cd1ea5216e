/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads and sums slices. A slice is what one CPU has counted between two reads of its counters. */

#define FOR_EACH_COUNTER(i) for (u32 i = 0; i < MAX_COUNTERS && i < settings.counters; i++)
/* Each makes the program slower to load, used or not. */
#define UNROLLED_COUNTERS 8

/* Holds what one pass over the counters needs. */
struct reader {
	struct cpu_state *cpu;
	u64 first_counter;
	u64 elapsed_ns;
	u64 frozen_ns;
	int skips_faults;
};

/* An event's times can step back before Linux 5.17, commit 09f5e7dc7ad7 ("perf: Fix perf_event_read_local() time"). */
INLINE u64 advance(u64 *baseline, u64 now)
{
	s64 step = now - *baseline;

	if (step < 0)
		return 0;
	*baseline = now;
	return step;
}

INLINE struct reader start_reading(struct cpu_state *cpu, int skips_faults)
{
	struct reader reader = {cpu, cpu->first_counter, .skips_faults = skips_faults};

	if (!settings.clock_is_counter)
		reader.elapsed_ns = advance(&cpu->baseline.cpu_ns, k_bpf_ktime_get_ns());
	return reader;
}

/* The first counter's enabled time serves as the clock, which saves a helper call. */
INLINE void tell_time(struct reader *reader, u64 enabled_ns)
{
	struct usage *baseline = &reader->cpu->baseline;

	reader->elapsed_ns = enabled_ns;
	if (enabled_ns) {
		baseline->cpu_ns += enabled_ns;
		return;
	}
	/* Counters freeze when their CPU goes offline. That time is unmeasured, not free of events. */
	reader->elapsed_ns = advance(&baseline->cpu_ns, k_bpf_ktime_get_ns());
	if (baseline->readings[0].enabled_ns)
		reader->frozen_ns = reader->elapsed_ns;
}

INLINE enum read_kind read_kind_of(u64 kinds, u32 i)
{
	return kinds >> i * READ_KIND_BITS & ((1 << READ_KIND_BITS) - 1);
}

/* A failed read gives zeros or a negative number, and neither moves the baseline. */
INLINE void read_and_add_one(struct reader *reader, u32 i, enum read_kind kind, struct reading *sum)
{
	struct reading *baseline = &reader->cpu->baseline.readings[i], now;
	u64 index = reader->first_counter + i, enabled_ns;

	if (kind == READ_WITH_TIMES && !settings.plain_reads) {
		k_bpf_perf_event_read_value(MAP(counters), index, &now, sizeof(now));
		sum->count += advance(&baseline->count, now.count);
		sum->running_ns += advance(&baseline->running_ns, now.running_ns);
		enabled_ns = advance(&baseline->enabled_ns, now.enabled_ns);
		if (!i)
			tell_time(reader, enabled_ns);
		sum->enabled_ns += enabled_ns + reader->frozen_ns;
	} else if (kind != READ_AFTER_FAULT || !reader->skips_faults) {
		s64 count = k_bpf_perf_event_read(MAP(counters), index);

		sum->count += advance(&baseline->count, count);
		if (kind == READ_WITH_TIMES && count >= 0) {
			sum->enabled_ns += reader->elapsed_ns;
			sum->running_ns += reader->elapsed_ns;
		}
	}
}

/* Ends the slice and adds it to a sum. The verifier removes the unrolled rounds that are not taken. */
INLINE void read_and_add(struct cpu_state *cpu, struct usage *sum, int skips_faults)
{
	struct reader reader = start_reading(cpu, skips_faults);
	u64 kinds = settings.read_kinds;

#pragma unroll
	for (u32 i = 0; i < UNROLLED_COUNTERS; i++) {
		if (read_kind_of(kinds, i) == NO_COUNTER)
			goto done;
		read_and_add_one(&reader, i, read_kind_of(kinds, i), &sum->readings[i]);
	}
	for (u32 i = UNROLLED_COUNTERS; i < MAX_COUNTERS && i < settings.counters; i++)
		read_and_add_one(&reader, i, read_kind_of(kinds, i), &sum->readings[i]);
done:
	sum->cpu_ns += reader.elapsed_ns;
}

/* Ends the slice and keeps it in cpu->slice. */
INLINE void read_slice(struct cpu_state *cpu, int skips_faults)
{
	struct reader reader = start_reading(cpu, skips_faults);

	FOR_EACH_COUNTER(i) {
		struct reading step = {};

		read_and_add_one(&reader, i, read_kind_of(settings.read_kinds, i), &step);
		cpu->slice.readings[i] = step;
	}
	cpu->slice.cpu_ns = reader.elapsed_ns;
}

INLINE void add_slice(struct usage *sum, const struct usage *slice, int was_read)
{
	sum->switches += slice->switches;
	sum->migrations += slice->migrations;
	if (!was_read)
		return;
	sum->cpu_ns += slice->cpu_ns;
	FOR_EACH_COUNTER(i) {
		sum->readings[i].count += slice->readings[i].count;
		sum->readings[i].enabled_ns += slice->readings[i].enabled_ns;
		sum->readings[i].running_ns += slice->readings[i].running_ns;
	}
}
