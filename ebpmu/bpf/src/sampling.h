/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Defines the records that the programs of sampled events share with Python. */
#include "task_records.h"

#define MAX_SAMPLED_EVENTS 32
#define MAX_DEPTH 127
/* A program that adds many entries in a run sets fewer, or the verifier would give up on its loops. */
#ifndef ADDRESS_SLOTS
#define ADDRESS_SLOTS 256
#endif
#define INDEX_BITS 12
#define MAX_BRANCH_RECORDS 64 /* Arm's BRBE keeps the most */
#define RING_WAS_FULL 65535
#define WITH_PREDICTION_SHIFT 32

/* The program is loaded once for each event. */
struct sampling_settings {
	TARGET_SETTINGS;
	u64 event;
	u64 is_arm;
	u64 streams;	 /* let perf write its own record, and keep no table */
	u64 ring_copies; /* how many copies of stacks a CPU's ring holds; 0 if none are made */
	u64 keeps_each;	 /* sum nothing, for a stream with stacks */
	u64 table_words;
	/* These subsample an event that runs the program every time. They are 0 if the kernel sets the rate. */
	u64 period;
	u64 frequency;
	u64 subsample_after;
	/* These are for a tracepoint. */
	u64 is_system_call;
	u64 is_call_exit;
	u64 system_call;
	u64 counts_ns;
};

/* Events come in blocks, and one of each block is the sample. */
struct subsampler {
	u64 block;
	u64 position;
	u64 pick;
	u64 events;
	u64 window_ns; /* when the rate was last measured */
	u64 window_events;
	u64 window_blocks;
};

/* Counts the runs for any task. Set against the event's own count, they show what the kernel has skipped. */
struct overflow_counts {
	u64 runs;
	u64 periods;
};

/* Each CPU has one. The kernel never nests perf_event programs there, and sample_writer.h keeps the rest apart. */
struct sampler {
	u64 buffer;   /* set by Python */
	u64 seqcount; /* odd while a table is being written */
	u64 dropped;
	u64 streamed;
	u64 copies_sent;
	u64 copies_read;       /* set by Python */
	u64 takes_tracepoints; /* set by Python */
	u64 tracepoints_at_work;
	u64 nested; /* samples that came while another was being written */
	struct subsampler pacer;
	struct overflow_counts overflows[MAX_SAMPLED_EVENTS];
	struct subsampler subsamplers[MAX_SAMPLED_EVENTS];
} __attribute__((aligned(64)));

/* Sums the samples with the same thread, shape and addresses. Only as many addresses are stored as the depths say. */
struct sample_entry {
	u64 samples;
	u64 weight;
	u64 first_ns;
	u64 last_ns;
	u64 thread;
	union {
		u64 shape;
		struct {
			u16 event;
			u16 renames; /* keeps the programs before and after an exec apart */
			u8 kernel_depth;
			u8 user_depth;
			u16 further_words; /* follow the callers: a fingerprint of the stack, then Python's frames */
		};
	};
	/* Only the programs that take stacks set these. */
	u16 copy_period;     /* the stack was copied as one in this many; 0 if passed over, or RING_WAS_FULL */
	u16 most_samples;    /* after these the stack is copied again */
	u32 earlier_samples; /* of the entries before it with the same key */
	u64 addresses[ADDRESS_SLOTS];
};

/* Each CPU has one for each buffer. Entries lie end to end, and the index finds the latest one with a given hash. */
struct sample_table {
	u64 used_words;
	u32 index[1 << INDEX_BITS]; /* an entry's first word plus 1 */
	u64 words[];
};

/* sharing.bpf.c stores this as an entry's addresses. A page fault has only the first two. */
struct access {
	u64 instruction;
	u64 address;
	u64 earlier_hits; /* the breakpoints, by event, that the same access has already set off */
	u64 code[8];	  /* ends with the instruction, which tells the width; x86 needs a run-up to find its start */
};

/* Each CPU remembers the access that last set off a breakpoint there. */
struct trap {
	u64 fingerprint;
	u64 hits;
	u64 weight;
} __attribute__((aligned(64)));

struct perf_branch_entry {
	u64 from;
	u64 to;
	u64 flags;
};
