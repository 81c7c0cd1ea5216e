/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Defines the records that waits.bpf.c shares with Python. */
#include "counting.h"

#define WAIT_BUCKETS 46
#define RECENT_TURN_BITS 8
#define SAMPLED_TURN_BITS 10

struct waits_settings {
	TARGET_SETTINGS;
	u64 granularity;
	u64 blames; /* whether to find out who held the CPU, and how long each wait was */
	u64 has_state_argument;
	u64 asks_proc; /* without that argument, Python can look up whether a task is runnable */
};

/* Says who a task was when its slice ended. The thread is 0 for the idle task, and before a task's first slice. */
struct identity {
	u64 thread;
	u64 process;
	u64 cgroup;
	u64 name[TASK_COMM_LEN / 8];
	u32 tid;
	u32 pid;
};

/* Says how a task left its CPU. It is unknown if sched_switch has no state, or if we did not see the switch. */
enum departure { LEFT_UNKNOWN, LEFT_RUNNABLE, LEFT_BLOCKED, LEFT_WAKING, NEVER_RAN };

/* Follows a task from the end of one slice to the end of the next. */
struct waiter {
	struct identity who;
	u64 since_ns;  /* its life is accounted for up to here */
	u64 ready_ns;  /* when it became runnable, or 0 */
	u64 queued_ns; /* when it was last moved to another CPU */
	u64 end_ns;    /* these two are set only in a copy that waits in the map `straddlers` */
	u64 cut_ns;
	u32 cpu; /* whose run queue it is on, plus one; 0 if unknown */
	u8 departure;
	u8 is_target;
	u8 exiting;
	u8 has_arrived; /* it came onto a CPU at end_ns */
};

struct wait_key {
	u64 thread;
	u64 names; /* a hash of its cgroup and name */
	u64 scope;
};

/* model/waits.py has the same order. */
struct wait_sums {
	u64 run_queue_ns;
	u64 blocked_ns;
	u64 own_ns; /* these four are parts of the first */
	u64 idle_ns;
	u64 throttled_ns; /* Python fills it in */
	u64 estimated_ns;
	u64 ended_ns; /* the whole length of the waits in the buckets */
	u32 buckets[WAIT_BUCKETS];
};

/* Holds what a thread has waited since the last drain. */
struct wait_record {
	struct identity who;
	u64 row;
	u64 until_ns; /* its life is accounted for up to here */
	u32 is_target;
	u32 exiting;
	struct wait_sums sums;
};

struct delay_key {
	u64 waiting_row;
	u64 holding_row;
	u64 scope;
};

struct delay {
	struct identity waiter;
	struct identity holder;
	u64 ns;
};

/* A turn is a stretch in which the tasks of one row held a CPU. */
struct turn {
	u64 start_ns;
	u64 end_ns;
	struct identity holder;
};

struct run_queue {
	u64 scope; /* set by Python; 0 if the CPU is not counted */
	u64 running;
	u64 idle_task;
	u64 slice_start_ns;
	u64 newest_recent;
	u64 newest_sampled;
	u64 padding[2];
	struct turn recent[1 << RECENT_TURN_BITS];
	struct turn sampled[1 << SAMPLED_TURN_BITS]; /* the slices that span a multiple of 2^GRID_BITS ns */
};

enum wait_loss { WAIT_LOSS_MAP_FULL, WAIT_LOSS_DELAYS_FULL, WAIT_LOSS_MISSED_WAKEUPS, WAIT_LOSS_KINDS };

struct waits_control {
	u64 cut_ns; /* when the last drain began; its lowest bit says which maps are written */
	u64 started_ns;
	u64 expects_unseen_waiters; /* a task that was runnable before the start has yet to run */
	u64 padding[5];
	u64 delays_are_full[2];
	u64 losses[WAIT_LOSS_KINDS];
	struct waiter to_charge;  /* the argument of charge_to_cut */
	struct wait_record blank; /* all zeros, and too large for the stack */
};
