/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Defines the records that off_cpu.bpf.c shares with Python. */
#pragma once

#define LONG_WAIT_NS 100000000 /* such a wait is always a sample */

enum off_cpu_state {
	OFF_CPU_UNKNOWN, /* it left before we looked, or sched_switch has no state argument */
	OFF_CPU_BLOCKED,
	OFF_CPU_RUNNABLE,
	OFF_CPU_RUNNING,
};

/* Describes a task's present wait, or its last. */
struct off_cpu_task {
	u64 left_ns;  /* 0 if it left before we looked */
	u64 woken_ns; /* 0 if no wake-up has been seen since */
	u64 state;    /* as it left */
};

/* Python sets the first two. Waits are sampled while began_ns is set, and no new one begins once is_ending is. */
struct off_cpu_control {
	u64 began_ns;
	u64 is_ending;
	u64 was_full; /* a task that we have not seen leave may then have run meanwhile */
	u64 left_out; /* the targets' waits whose start is unknown for that reason */
};

struct off_cpu_cpu {
	u64 is_traced; /* set by Python */
	u64 next;      /* the task that came in at the last switch */
	u64 switched_ns;
	/* The samples so far, at the wanted rate, would have lasted until these times. */
	u64 blocked_until_ns;
	u64 queued_until_ns;
} __attribute__((aligned(64)));

/* A sample's further words begin with this, and Python's frames follow. */
struct off_cpu_sample {
	u64 left_ns;
	u64 woken_ns;
	u64 returned_ns;
	u64 blocked_weight;
	u64 queued_weight;
};
