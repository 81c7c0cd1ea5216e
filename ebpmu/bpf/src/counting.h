/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Defines the records that counting.bpf.c shares with Python. */
#pragma once
#include "task_records.h"

#define MAX_COUNTERS 32
#define TASK_CACHE_BITS 15
#define FAST_SLOT_BITS 7
#define READ_KIND_BITS 2

/* Says what a session's rows are. A switch between two tasks of one row needs no read. */
enum granularity { BY_THREAD, BY_PROCESS, BY_CGROUP, BY_CPU };

/* The times are much of a read's cost. Python fills in those that are not read. */
enum read_kind {
	NO_COUNTER,
	READ_WITH_TIMES,
	READ_COUNT,	  /* it runs exactly when the counter before it does */
	READ_AFTER_FAULT, /* it always runs; see fault_notice.h */
};

/* These are fixed before loading, so the verifier removes whatever a session does not use. */
struct counting_settings {
	TARGET_SETTINGS;
	u64 counters;
	u64 read_kinds; /* has READ_KIND_BITS for each counter */
	u64 has_faults; /* some counter is READ_AFTER_FAULT */
	u64 clock_is_counter;
	u64 plain_reads; /* the kernel rejects bpf_perf_event_read_value */
	u64 granularity;
};

/* This is the kernel's struct bpf_perf_event_value. */
struct reading {
	u64 count;
	u64 enabled_ns;
	u64 running_ns;
};

struct usage {
	u64 cpu_ns;
	u64 switches;
	u64 migrations;
	struct reading readings[MAX_COUNTERS];
};

struct delta_key {
	u64 thread;
	u64 cgroup;
	u64 scope;
	u64 name[TASK_COMM_LEN / 8];
};

/* Holds what a thread has used since the last drain. The maps store only settings.counters of its readings. */
struct delta {
	u64 process;
	u64 sequence; /* orders the deltas of one thread */
	u64 leader_since_ns;
	u32 tid;
	u32 pid;
	u32 exiting;
	u32 only_thread;
	struct usage usage;
};

/* Saves a busy thread the hash lookups on one CPU. Python adds its usage to the delta of the same key. */
struct fast_slot {
	struct delta_key key;
	u64 row;
	struct usage usage;
};

struct cache_entry {
	u64 row;
	u64 slot;
};

struct cpu_totals {
	struct usage targets; /* without the fast slots */
	struct usage unattributed;
	struct usage others; /* idle, and tasks that are no target */
};

struct cpu_state {
	struct cpu_totals totals[2]; /* one for each buffer */
	u64 counting;
	u64 scope; /* set by Python; CPUs that no row tells apart share one */
	u64 number;
	u64 first_counter;
	u64 buffer; /* which totals, deltas and fast slots are written; Python drains the others */
	u64 first_slot;
	u64 stamp;		 /* differs between CPUs, and changes at every flush */
	u64 running;		 /* the task that we last saw coming in */
	u64 deferred_bystanders; /* bystanders have followed each other since the last read */
	u64 deferred_row;	 /* tasks of this row have followed each other since the last read */
	u64 ending_slice;	 /* how many tasks are inside end_slice(), which runs with interrupts on */
	u64 interruptions;	 /* how often a switch or a forced flush has come meanwhile */
	u64 has_missed_switch;	 /* the slice that is about to be read has one */
	u64 notices_faults;	 /* set by Python while on_fault is attached */
	u64 may_have_faulted;
	u64 preempted; /* a task that was preempted in the kernel and is not back */
	u64 forks;
	u64 seen_switches; /* this and the next only grow; Python estimates our cost from them */
	u64 reads;
	struct usage baseline;
	struct usage slice;
	struct delta blank; /* all zeros, and too large for the stack */
} __attribute__((aligned(64)));

/* FLUSH_FORCE is a swap that does not wait for a task to leave end_slice(). */
enum flush { FLUSH_START, FLUSH_SWAP, FLUSH_FORCE };
