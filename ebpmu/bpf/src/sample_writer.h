/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Gives the add_sample of the file that includes this the CPU's current sample table, all to itself. */

INLINE void write_sample(u64 *context, u32 cpu, struct sampler *sampler, const struct task *task, u64 weight)
{
	struct sample_table *table;
	u32 table_index;

	/* An overflow can interrupt a tracepoint's program, and the other way round. */
	if (sampler->seqcount & 1) {
		sampler->nested++;
		return;
	}
	sampler->seqcount++;
	FENCE();
	table_index = cpu * 2 + sampler->buffer;
	table = k_bpf_map_lookup_elem(MAP(sample_tables), &table_index);
	if (!table || !add_sample(context, sampler, table, task, weight))
		sampler->dropped++;
	FENCE();
	sampler->seqcount++;
}
