/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reads the CPU's counters at context switches and charges each slice to the task that ran it.
 *
 * A bystander is the idle task, or a task that is no target. on_switch takes the first case that fits:
 *
 *   Case                                          Reads counters             Charges
 *   a preempted task is inside end_slice()        no                         nothing; sets running to 0
 *   prev is not `running`                         unless next is in its row  find_account()
 *   prev and next are cached as bystanders        no                         nothing; sets deferred_bystanders
 *   prev is cached as a bystander                 yes                        others
 *   prev has a fast slot, no deferred_bystanders  unless next is in its row  the fast slot
 *   anything else                                 unless next is in its row  find_account()
 *
 * find_account asks the kernel who the current task is, and also takes the first case that fits:
 *
 *   Case                                          Charges                    Loss
 *   `running` is 0, or another with deferred_row  unattributed               MISSED_SWITCHES
 *   `running` is another task                     as in the rows below       MISSED_SWITCHES, if either is a target
 *   its cgroup is unknown and decides the target  others                     JOINED_MID_SLICE
 *   a bystander                                   others                     none
 *   a target, with deferred_bystanders            others                     JOINED_MID_SLICE
 *   a target, for which a map has no room         unattributed               MAP_FULL
 *   a target                                      targets and its delta      none
 *
 * The invariants are:
 * - Each count goes to exactly one of the CPU's totals or fast slots, and the deltas add up to `targets`.
 * - Only a read moves the baseline. Counts that a switch leaves unread go to the next task that is charged, and
 *   deferred_row or deferred_bystanders says whose they are. Threads as rows are never deferred.
 * - `running` is the task that came in at the last switch, so any other task reveals a switch that we missed.
 * - While ending_slice is set, only the task inside end_slice() reads the counters and charges.
 */
#include "compat.h"
#include "counting.h"

DECLARE_SETTINGS(struct counting_settings);
DECLARE_MAP(cpus);
DECLARE_MAP(counters);
DECLARE_MAP(deltas_0);
DECLARE_MAP(deltas_1);
DECLARE_MAP(id_rings);

#include "tasks.h"
#include "task_cache.h"
#include "slices.h"
#include "fault_notice.h"

#define CLONE_INTO_CGROUP 0x200000000ULL
/* Short-lived processes would use up the fast slots. */
#define SLICES_BEFORE_FAST_SLOT 8

enum reason { AT_SWITCH, WHILE_RUNNING, AT_OWN_MOVE };

INLINE struct cpu_state *this_cpu(void)
{
	u32 number = k_bpf_get_smp_processor_id();

	return k_bpf_map_lookup_elem(MAP(cpus), &number);
}

/* perf stamps a record with the task's ids in the reader's namespace, which no helper can give. */
INLINE void announce_ids(void *context, struct task *task)
{
	if (settings.namespace_inode && !task->pid) {
		u64 thread = task->thread;

		k_bpf_perf_event_output(context, MAP(id_rings), BPF_F_CURRENT_CPU, &thread, sizeof(thread));
	}
}

/* A thread runs on one CPU at a time, so its delta has one writer and needs no atomics. */
INLINE struct delta *delta_of(void *context, struct cpu_state *cpu, struct task *task, struct delta_key *key)
{
	void *deltas = cpu->buffer ? MAP(deltas_1) : MAP(deltas_0);
	struct delta *delta = k_bpf_map_lookup_elem(deltas, key);

	if (!delta) {
		k_bpf_map_update_elem(deltas, key, &cpu->blank, BPF_NOEXIST);
		delta = k_bpf_map_lookup_elem(deltas, key);
		if (!delta)
			return 0;
		announce_ids(context, task);
	}
	delta->process = task->process;
	delta->sequence = ++task->sequence;
	delta->leader_since_ns = task->leader_since_ns;
	delta->tid = task->tid;
	delta->pid = task->pid;
	delta->exiting = task->exiting;
	delta->only_thread = task->only_thread;
	return delta;
}

INLINE u64 row_of(const struct task *task, u64 cgroup)
{
	if (settings.granularity == BY_THREAD)
		return NO_ROW;
	if (settings.granularity == BY_PROCESS)
		return task->process;
	return settings.granularity == BY_CGROUP ? cgroup : 1;
}

/* Says where the current task's slice is charged. */
struct account {
	struct usage *total;
	struct usage *own; /* a target's delta or fast slot */
	u64 row;
};

/* The slice's length is added once it has been read. It is the most that can have gone to a wrong row. */
INLINE void count_missed_switch(struct cpu_state *cpu, int concerns_a_row)
{
	count_loss(LOSS_MISSED_SWITCHES);
	cpu->has_missed_switch = concerns_a_row;
}

INLINE void add_missed_time(s64 slice_ns)
{
	struct control *control = get_control();

	if (control && slice_ns > 0)
		__sync_fetch_and_add(&control->missed_switch_ns, slice_ns);
}

INLINE void settle_missed_switch(struct cpu_state *cpu)
{
	if (cpu->has_missed_switch)
		add_missed_time(cpu->slice.cpu_ns);
	cpu->has_missed_switch = 0;
}

/* This is the slow path. It fills the task cache, so that the task's next switch can avoid it. */
INLINE struct account find_account(void *context, struct cpu_state *cpu, enum reason reason, u64 self, u64 expected,
				   u64 generation)
{
	struct cpu_totals *totals = &cpu->totals[cpu->buffer & 1];
	struct task *task = 0, untracked = {};
	struct delta_key key = {};
	struct delta *delta;
	int wanted = 0, tracked = 1, may_cache = reason == AT_SWITCH;

	if (k_bpf_get_current_pid_tgid()) {
		task = find_or_add_task(self);
		tracked = task != 0;
		if (!tracked)
			task = &untracked;
		identify(task, self);
		if (reason != AT_OWN_MOVE)
			note_cgroup(task);
		k_bpf_get_current_comm(key.name, sizeof(key.name));
		key.thread = task->thread;
		key.scope = cpu->scope;
		/* Others' counts that wait in this slice must not follow a task that was moved meanwhile. */
		key.cgroup = settings.granularity == BY_CGROUP && cpu->deferred_row ? cpu->deferred_row : task->cgroup;
		cpu->slice.migrations = task->migrated;
		task->migrated = 0;
		wanted = is_target(task, (u8 *)key.name);
		if (settings.by_cgroup && !task->cgroup) {
			count_loss(LOSS_JOINED_MID_SLICE);
			wanted = 0;
		}
		may_cache = may_cache && name_is_settled(task);
	}
	if (expected != self) {
		/* After one unreported switch the slice is still mostly this task's. After several it is anyone's. */
		int mixed = !expected || cpu->deferred_row;

		if (mixed || wanted || may_be_target(expected))
			count_missed_switch(cpu, mixed || wanted || settings.by_id);
		if (mixed)
			return (struct account){&totals->unattributed};
	}
	if (!wanted) {
		/* No tracepoint tells of a new user id, so then only the idle task is a sure bystander. */
		if (may_cache && (!settings.by_user || !task))
			cache_row(self, NO_ROW, generation);
		return (struct account){&totals->others};
	}
	if (cpu->deferred_bystanders) {
		/* It came in as a bystander, so there is no reading of where its own counts began. */
		count_loss(LOSS_JOINED_MID_SLICE);
		uncache_task(self);
		return (struct account){&totals->others};
	}
	delta = tracked ? delta_of(context, cpu, task, &key) : 0;
	if (!delta) {
		count_loss(LOSS_MAP_FULL);
		return (struct account){&totals->unattributed};
	}
	if (may_cache && key.cgroup == task->cgroup) {
		if (settings.granularity != BY_THREAD)
			cache_row(self, row_of(task, key.cgroup), generation);
		if (!settings.by_user && !task->exiting && task->sequence > SLICES_BEFORE_FAST_SLOT)
			claim_slot(cpu, self, &key, row_of(task, key.cgroup), generation);
	}
	return (struct account){&totals->targets, &delta->usage, row_of(task, key.cgroup)};
}

INLINE void charge(struct cpu_state *cpu, struct account account, int was_read)
{
	add_slice(account.total, &cpu->slice, was_read);
	if (account.own)
		add_slice(account.own, &cpu->slice, was_read);
	cpu->deferred_row = was_read ? NO_ROW : account.row;
	cpu->deferred_bystanders = 0;
}

/* Ends the slice of a task that goes on running. `interruptions` is the CPU's count from before the call. */
INLINE void charge_current(void *context, struct cpu_state *cpu, enum reason reason, u64 interruptions)
{
	u64 self = k_bpf_get_current_task(), expected = cpu->running;
	struct account account;

	/* Before the read, so that a switch from here on leaves its mark for the next slice. */
	cpu->running = self;
	FENCE();
	read_slice(cpu, 0);
	cpu->slice.switches = cpu->slice.migrations = 0;
	account = find_account(context, cpu, reason, self, expected, 0);
	FENCE();
	if (cpu->interruptions != interruptions) {
		/* Other tasks have run, and any of the readings may include their counts. */
		count_missed_switch(cpu, 1);
		account = (struct account){&cpu->totals[cpu->buffer & 1].unattributed};
	}
	charge(cpu, account, 1);
	settle_missed_switch(cpu);
}

/*
 * Ends the slice from the task's own context, where a flush can interrupt. Kernels that run tracepoints under SRCU
 * can also preempt it. The CPU's state is then half written, so no slice ends until the task has come back,
 * and all that the CPU has counted meanwhile is unattributed.
 */
INLINE void end_slice(void *context, enum reason reason)
{
	struct cpu_state *cpu = this_cpu();
	u64 interruptions;

	if (!cpu || !cpu->counting)
		return;
	interruptions = cpu->interruptions;
	FENCE();
	/* A test followed by a store would admit two tasks if the first were preempted in between. */
	__sync_fetch_and_add(&cpu->ending_slice, 1);
	FENCE();
	if (cpu->ending_slice == 1)
		charge_current(context, cpu, reason, interruptions);
	FENCE();
	__sync_fetch_and_add(&cpu->ending_slice, -1);
}

/* Tells the task inside end_slice() that its slice is not its own, and marks the next slice as anyone's. */
INLINE void interrupt_end_slice(struct cpu_state *cpu)
{
	cpu->interruptions++;
	cpu->running = 0;
}

INLINE int must_read(u64 row, u64 next, u64 generation)
{
	return settings.granularity == BY_THREAD || row == NO_ROW || !is_in_row(next, row, generation);
}

/* Ends the slice of a task of which the cache knows enough. Returns 0, and does nothing, for any other. */
INLINE int charge_cached(struct cpu_state *cpu, u64 self, u64 next, u64 generation)
{
	struct cache_entry *entry = cache_entry_of(self);
	struct fast_slot *slot;
	struct usage *sum;

	if (!entry)
		return 0;
	if (entry->row == cache_word(self, NO_ROW, generation)) {
		cpu->deferred_bystanders = is_in_row(next, NO_ROW, generation);
		if (cpu->deferred_bystanders)
			return 1;
		sum = &cpu->totals[cpu->buffer & 1].others;
		sum->switches++;
	} else {
		if (cpu->deferred_bystanders || entry->slot != cache_word(self, cpu->stamp, generation))
			return 0;
		slot = fast_slot_of(cpu, self);
		if (!slot)
			return 0;
		sum = &slot->usage;
		sum->switches++;
		if (!must_read(slot->row, next, generation)) {
			cpu->deferred_row = slot->row;
			return 1;
		}
	}
	cpu->deferred_row = NO_ROW;
	cpu->reads++;
	read_and_add(cpu, sum, take_no_faults(cpu));
	return 1;
}

/* Runs at sched_switch(preempt, prev, next). The top of this file has a table of its cases. */
RAW_TP_PROGRAM int on_switch(u64 *arguments)
{
	struct cpu_state *cpu = this_cpu();
	u64 self, next, expected, generation;
	struct account account;
	int reads;

	if (!cpu || !cpu->counting)
		return 0;
	self = arguments[1];
	next = arguments[2];
	if (settings.has_faults)
		follow_preemption(cpu, arguments[0], self, next);
	if (cpu->ending_slice) {
		interrupt_end_slice(cpu);
		return 0;
	}
	cpu->seen_switches++;
	generation = cache_generation();
	if (cpu->running == self && charge_cached(cpu, self, next, generation)) {
		cpu->running = arguments[2];
		return 0;
	}

	/* Loading the arguments again leaves the path above more registers. */
	FENCE();
	self = arguments[1];
	next = arguments[2];
	expected = cpu->running;
	cpu->running = next;
	cpu->slice.switches = 1;
	cpu->slice.migrations = 0;
	account = find_account(arguments, cpu, AT_SWITCH, self, expected, generation);
	reads = expected != self || must_read(account.row, next, generation);
	if (reads) {
		cpu->reads++;
		read_slice(cpu, take_no_faults(cpu) && expected == self);
	}
	charge(cpu, account, reads);
	if (expected != self)
		settle_missed_switch(cpu);
	return 0;
}

/* Python runs this on each CPU, with (action, buffer, stamp). It returns 1 if it has to be run again. */
RAW_TP_PROGRAM int flush(u64 *arguments)
{
	struct cpu_state *cpu = this_cpu();

	if (!cpu || (cpu->ending_slice && arguments[0] != FLUSH_FORCE))
		return 1;
	if (cpu->ending_slice) {
		/*
		 * The CPU only changes buffers, and what it has counted since its last slice comes with a later drain.
		 * A task that was preempted within charge() still adds its slice to the buffer that we now drain.
		 */
		count_loss(LOSS_MISSED_SWITCHES);
		add_missed_time(k_bpf_ktime_get_ns() - cpu->baseline.cpu_ns);
		interrupt_end_slice(cpu);
	} else if (arguments[0] == FLUSH_START) {
		cpu->number = k_bpf_get_smp_processor_id();
		cpu->first_counter = cpu->number * settings.counters;
		FOR_EACH_COUNTER(i)
			cpu->baseline.readings[i] = (struct reading){};
		read_slice(cpu, 0);
		cpu->running = k_bpf_get_current_task();
		cpu->deferred_bystanders = 0;
		cpu->deferred_row = NO_ROW;
		cpu->preempted = UNKNOWN_TASKS;
		cpu->counting = 1;
	} else {
		charge_current(arguments, cpu, WHILE_RUNNING, cpu->interruptions);
	}
	/* The counters' clock drifts from the one that stands in for it. */
	if (settings.clock_is_counter && !cpu->ending_slice)
		cpu->baseline.cpu_ns = k_bpf_ktime_get_ns();
	cpu->buffer = arguments[1];
	cpu->first_slot = (cpu->number * 2 + cpu->buffer) << FAST_SLOT_BITS;
	cpu->stamp = arguments[2];
	return 0;
}

/* Runs at task_newtask(child, clone_flags), which unlike sched_process_fork tells threads from processes. */
RAW_TP_PROGRAM int on_fork(u64 *arguments)
{
	u64 pointer = arguments[0], self = k_bpf_get_current_task();
	struct task *parent = current_task(), child = {};
	struct control *control = get_control();
	struct cpu_state *cpu = this_cpu();
	int is_thread = (arguments[1] & CLONE_THREAD) != 0;

	uncache_task(pointer);
	if (!parent || !control || !cpu) {
		count_loss(LOSS_UNTRACKED_THREADS);
		return 0;
	}
	if (control->adding_targets && !(parent->target_flags & TARGET_PROCESS)) {
		/* Python may yet add the parent to initial_targets, so both are looked up later. */
		k_bpf_map_delete_elem(MAP(tasks), &self);
		return 0;
	}
	child.thread = (u64)(k_bpf_get_smp_processor_id() + 1) << 48 | ++cpu->forks;
	child.process = is_thread ? parent->process : child.thread;
	child.only_thread = !is_thread;
	if (is_thread || settings.inherit)
		child.target_flags = parent->target_flags & (TARGET_PROCESS | TARGET_AFTER_EXEC);
	if (!is_thread && parent->target_flags & TARGET_SPAWNER)
		child.target_flags |= TARGET_AFTER_EXEC;
	if (is_thread) {
		u8 name[TASK_COMM_LEN];

		parent->only_thread = 0;
		child.target_flags |= parent->target_flags & TARGET_NAMED;
		if (settings.by_name && is_leader(k_bpf_get_current_pid_tgid()) &&
		    !k_bpf_get_current_comm(name, sizeof(name)) && name_matches(name))
			child.target_flags |= TARGET_NAMED;
	}
	if (!(arguments[1] & CLONE_INTO_CGROUP))
		note_cgroup(&child);
	if (k_bpf_map_update_elem(MAP(tasks), &pointer, &child, BPF_ANY))
		count_loss(LOSS_UNTRACKED_THREADS);
	else if (settings.by_id && !(child.target_flags & TARGET_PROCESS))
		cache_row(pointer, NO_ROW, cache_generation());
	return 0;
}

/* task_rename(task, name) fires before the name changes. An exec renames just where perf starts counting. */
RAW_TP_PROGRAM int on_rename(u64 *arguments)
{
	u64 pointer = arguments[0];
	struct task *task;

	if (pointer != k_bpf_get_current_task()) {
		task = find_or_add_task(pointer);
		if (task)
			task->renamed_ns = k_bpf_ktime_get_ns();
		invalidate_task_cache();
	} else if ((task = current_task())) {
		end_slice(arguments, WHILE_RUNNING);
		if (task->target_flags & TARGET_AFTER_EXEC)
			task->target_flags = (task->target_flags & ~TARGET_AFTER_EXEC) | TARGET_PROCESS;
		if (is_leader(k_bpf_get_current_pid_tgid()))
			task->target_flags &= ~TARGET_NAMED;
		task->renames++;
		/* A thread that execs takes over its leader's id. */
		task->identified = 0;
	}
	uncache_task(pointer);
	return 0;
}

/* cgroup_attach_task(cgroup, path, task, whole_process) fires after the move. */
RAW_TP_PROGRAM int on_cgroup_move(u64 *arguments)
{
	u64 pointer = arguments[2], earlier_moves = cgroup_moves();
	struct task *self = current_task(), *moved = k_bpf_map_lookup_elem(MAP(tasks), &pointer);
	struct control *control = get_control();
	int is_named = pointer == k_bpf_get_current_task(), is_own_move = is_named;

	/* Only one task is named, however many threads went with it. */
	if (control)
		__sync_fetch_and_add(&control->cgroup_moves, 1);
	invalidate_task_cache();
	if (moved && !is_named) {
		moved->cgroup = 0;
		is_own_move = self && arguments[3] && moved->process == self->process;
	}
	if (!self)
		return 0;
	if (!self->leader_since_ns && self->moves_seen != earlier_moves)
		self->cgroup = 0;
	/* Helpers already give the new cgroup, so the slice goes to the one we remember, or to none. */
	if (self->cgroup ? self->cgroup != k_bpf_get_current_cgroup_id() : is_own_move)
		end_slice(arguments, AT_OWN_MOVE);
	note_cgroup(self);
	return 0;
}

/* Runs at sched_migrate_task(task, cpu). Like perf, we count the migration when the task next runs. */
RAW_TP_PROGRAM int on_migrate(u64 *arguments)
{
	struct task *task = find_or_add_task(arguments[0]);

	if (task)
		task->migrated = 1;
	uncache_slot(arguments[0]);
	return 0;
}

/* sched_process_exit(task) is the last moment at which the task surely still has its ids. */
RAW_TP_PROGRAM int on_exit(u64 *arguments)
{
	struct task *task = current_task();

	if (task) {
		task->exiting = 1;
		uncache_slot(arguments[0]);
		announce_ids(arguments, task);
	}
	return 0;
}

/* sched_process_free(task) comes after the last switch and before the pointer is reused. */
RAW_TP_PROGRAM int on_free(u64 *arguments)
{
	u64 pointer = arguments[0];

	k_bpf_map_delete_elem(MAP(tasks), &pointer);
	return 0;
}
