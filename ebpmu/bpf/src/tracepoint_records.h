/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Defines the records that tracepoints.bpf.c shares with Python. */
#pragma once
#include "task_records.h"

#define MAX_TRACEPOINTS 1024
#define SYSTEM_CALLS 512
#define CACHED_HITS_BITS 6

struct tracepoint_settings {
	TARGET_SETTINGS;
	u64 is_arm;
	u64 names_tasks;
};

/* Python sets these. Each has the event's slot plus 1, or 0 if that call is not counted. */
struct system_call_slots {
	u16 on_enter[SYSTEM_CALLS];
	u16 on_exit[SYSTEM_CALLS];
};

struct hit_key {
	u64 thread;
	u64 cgroup;
	u32 scope;
	u32 slot;
	u64 name[TASK_COMM_LEN / 8];
};

struct hits {
	u64 count;
	u64 process;
	u32 tid;
	u32 pid;
};

/* Saves a thread that repeats an event the hash lookup. Python adds its count to the hash's and the total. */
struct cached_hits {
	struct hit_key key;
	struct hits hits;
	u64 fast_slot_word;
};

struct hit_totals {
	u64 targets;
	u64 unattributed;
	u64 others;
};

struct tracepoint_cpu {
	u64 writers; /* how many programs are at work, interrupted or preempted */
	struct cached_hits cached[2][1 << CACHED_HITS_BITS];
	struct hit_totals totals[2][MAX_TRACEPOINTS];
} __attribute__((aligned(64)));
