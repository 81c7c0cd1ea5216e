/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Defines what the counting programs know about tasks and targets. The other programs only read it. */
#pragma once

#define MAX_NESTED_NAMESPACES 64
#define MAX_TARGET_CGROUPS 128
#define TASK_COMM_LEN 16

/* Counting and sampling programs both have these settings. The inode is 0 in the initial PID namespace. */
#define TARGET_SETTINGS \
	u64 namespace_device, namespace_inode, by_id, inherit, by_name, by_user, uid, by_cgroup, serials_by_id

struct stop_at_exec_settings {
	u64 signal;
};

enum loss { LOSS_MAP_FULL, LOSS_UNTRACKED_THREADS, LOSS_MISSED_SWITCHES, LOSS_JOINED_MID_SLICE, LOSS_KINDS };

struct control {
	u64 cache_generation;
	u64 cgroup_moves;
	u64 adding_targets; /* Python is still listing the target's descendants */
	u64 nested_namespaces[MAX_NESTED_NAMESPACES];
	/* These hold the name pattern as a shift-and automaton, which comm_pattern.py builds. */
	u64 name_loops;
	u64 name_accepts;
	u64 name_steps[256];
	u64 losses[LOSS_KINDS];
	u64 missed_switch_ns; /* the length of the slices that LOSS_MISSED_SWITCHES is about */
};

/* The map initial_targets gives the target_flags of tasks that are older than the session. */
struct target_key {
	u64 namespace_inode; /* 0 for our own */
	u32 id;
	u32 is_thread;
};

#define TARGET_THREAD 1	    /* this thread alone is a target */
#define TARGET_PROCESS 2    /* so are its process and, with settings.inherit, its children */
#define TARGET_AFTER_EXEC 4 /* it gets TARGET_PROCESS at its next exec */
#define TARGET_NAMED 8	    /* the name of its process matches the pattern */
#define TARGET_SPAWNER 16   /* the processes that it forks get TARGET_AFTER_EXEC */

#define OLDER_THAN_SESSION (1ULL << 63)
#define SERIAL_BY_ID 4294967296 /* keeps our ids apart from those of the host */

/* Each writer has a field of its own, since wake-ups and cgroup moves change a task from other CPUs. */
struct task {
	u64 thread; /* serial numbers: unlike ids and pointers, never reused */
	u64 process;
	u64 cgroup; /* 0 if unknown */
	u64 moves_seen;
	u64 renamed_ns; /* when another thread last renamed it */
	u64 sequence;
	u64 leader_since_ns; /* 0 for other threads; an exec can give a process a second leader */
	u32 tid;
	u32 pid;
	u8 target_flags;
	u8 identified;
	u8 in_target_cgroup;
	u8 migrated;
	u8 exiting;
	u8 only_thread;
	u16 renames; /* how often it has renamed itself, as every exec does */
};
