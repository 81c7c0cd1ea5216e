/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Divides the time between two slices of a task into blocked and runnable, and says who held the CPU meanwhile.
 *
 *   since_ns             ready_ns                slice_start_ns          now
 *      |---- blocked ------|---- on a run queue -----|------ running -----|
 *   it leaves          sched_wakeup             it comes in           it leaves again
 *
 * Helpers describe only the task that leaves, so all of this is charged at the last of those moments. A task that is
 * moved while it waits is charged at once for the CPU that it leaves. Without a wake-up, a task was runnable all along,
 * unless sched_switch said that it went to sleep.
 *
 * A drain cuts all waits at one moment, cut_ns. From then on the hooks charge only what lies after it. Python charges
 * the rest: it finds the tasks that still wait in `waiters`, and those that have run since the cut in `straddlers`.
 * So no task has two writers, and nothing needs a lock.
 */
#include "compat.h"
#include "waits.h"

DECLARE_SETTINGS(struct waits_settings);
DECLARE_MAP(waits_control);
DECLARE_MAP(run_queues);
DECLARE_MAP(waiters);
DECLARE_MAP(straddlers);
DECLARE_MAP(waits_0);
DECLARE_MAP(waits_1);
DECLARE_MAP(delays_0);
DECLARE_MAP(delays_1);

#include "tasks.h"
#include "turns.h"

INLINE struct waits_control *get_waits_control(void)
{
	u32 zero = 0;

	return k_bpf_map_lookup_elem(MAP(waits_control), &zero);
}

INLINE void count_wait_loss(struct waits_control *control, enum wait_loss kind)
{
	__sync_fetch_and_add(&control->losses[kind], 1);
}

INLINE struct run_queue *run_queue_of(u32 cpu)
{
	return k_bpf_map_lookup_elem(MAP(run_queues), &cpu);
}

INLINE struct waiter *find_waiter(u64 pointer)
{
	return k_bpf_map_lookup_elem(MAP(waiters), &pointer);
}

INLINE struct waiter *find_or_add_waiter(struct waits_control *control, u64 pointer)
{
	struct waiter *waiter = find_waiter(pointer);

	if (!waiter) {
		k_bpf_map_update_elem(MAP(waiters), &pointer, &control->blank, BPF_NOEXIST);
		if (!(waiter = find_waiter(pointer)))
			count_wait_loss(control, WAIT_LOSS_MAP_FULL);
	}
	return waiter;
}

/* There are two buckets for each power of two of microseconds. Like search(), this only compares the time. */
INLINE u64 bucket_of(u64 wait_ns)
{
	u64 bucket = 0;

#pragma unroll
	for (u64 step = 32; step; step /= 2) {
		u64 next = bucket + step;

		if (wait_ns >= (((2 + next % 2) << next / 2) >> 1) * 1000)
			bucket = next;
	}
	return bucket;
}

INLINE struct wait_record *record_of(struct waits_control *control, const struct identity *who, u64 buffer, u64 scope)
{
	struct wait_key key = {who->thread, hash_of_names(who), scope};
	void *records = buffer ? MAP(waits_1) : MAP(waits_0);
	struct wait_record *record = k_bpf_map_lookup_elem(records, &key);

	if (!record) {
		k_bpf_map_update_elem(records, &key, &control->blank, BPF_NOEXIST);
		record = k_bpf_map_lookup_elem(records, &key);
		if (!record) {
			count_wait_loss(control, WAIT_LOSS_MAP_FULL);
			return 0;
		}
		record->who = *who;
		record->row = row_hash(who);
	}
	return record;
}

/* Adds a stretch off the CPU to a record, and returns the moment from which its holders can be known. */
INLINE u64 add_stretch(struct wait_record *record, const struct waiter *waiter, u64 start_ns, u64 end_ns)
{
	u64 ready_ns = earlier(later(waiter->ready_ns ?: end_ns, start_ns), end_ns);

	if (start_ns >= end_ns)
		return end_ns;
	record->sums.blocked_ns += ready_ns - start_ns;
	record->sums.run_queue_ns += end_ns - ready_ns;
	return later(ready_ns, waiter->queued_ns);
}

INLINE void add_ended_wait(struct wait_record *record, const struct waiter *waiter, u64 end_ns)
{
	u64 bucket;

	if (!settings.blames || !waiter->ready_ns || waiter->ready_ns >= end_ns)
		return;
	record->sums.ended_ns += end_ns - waiter->ready_ns;
	bucket = bucket_of(end_ns - waiter->ready_ns);
	OPAQUE(bucket);
	if (bucket < WAIT_BUCKETS)
		record->sums.buckets[bucket]++;
	else
		record->sums.buckets[WAIT_BUCKETS - 1]++;
}

/* Python cannot charge a wait that is open at a cut if it cannot name the task, or tell that it is runnable. */
INLINE int is_charged_late(const struct waiter *waiter)
{
	return waiter->departure == NEVER_RAN || (waiter->departure == LEFT_UNKNOWN && !settings.asks_proc);
}

/* Hands Python what it needs of a stretch that began before the cut, and returns where our part begins. */
INLINE u64 split_at_cut(struct waits_control *control, struct waiter *waiter, u64 cut_ns, u64 end_ns, int has_arrived)
{
	if (waiter->since_ns >= cut_ns || (end_ns >= cut_ns && is_charged_late(waiter)))
		return waiter->since_ns;
	/* Python takes a task that it hears nothing of for blocked. */
	if (end_ns < cut_ns || (waiter->ready_ns && waiter->ready_ns < cut_ns)) {
		struct waiter copy = *waiter;

		copy.end_ns = end_ns;
		copy.cut_ns = cut_ns;
		copy.has_arrived = has_arrived;
		if (k_bpf_map_update_elem(MAP(straddlers), &copy.who.thread, &copy, BPF_ANY))
			count_wait_loss(control, WAIT_LOSS_MAP_FULL);
	}
	return cut_ns;
}

/* Describes the current task, and returns its entry in `tasks`. */
INLINE struct task *describe_current(struct identity *who, int *wanted)
{
	struct task *task = current_task(), now = {};

	if (!task)
		return 0;
	who->thread = task->thread;
	who->process = task->process;
	who->cgroup = k_bpf_get_current_cgroup_id();
	who->tid = task->tid;
	who->pid = task->pid;
	k_bpf_get_current_comm(who->name, sizeof(who->name));
	now.target_flags = task->target_flags;
	now.in_target_cgroup = settings.by_cgroup && is_in_target_cgroup();
	*wanted = is_target(&now, (u8 *)who->name);
	return task;
}

/* Decides from when a task was runnable, now that it has run. */
INLINE void settle_ready(struct waits_control *control, struct waiter *waiter, u64 arrived_ns)
{
	/* A task that is about to sleep can be woken while it still runs. */
	if (waiter->ready_ns && waiter->ready_ns <= arrived_ns)
		return;
	waiter->ready_ns = 0;
	if (waiter->since_ns >= arrived_ns)
		return;
	if (!waiter->since_ns && control->expects_unseen_waiters)
		waiter->ready_ns = control->started_ns;
	else if (waiter->since_ns && waiter->departure != LEFT_BLOCKED)
		waiter->ready_ns = waiter->since_ns;
	else if (waiter->is_target)
		count_wait_loss(control, WAIT_LOSS_MISSED_WAKEUPS);
}

/* The task that we saw coming in has left unseen. Without this it would seem to wait for ever. */
INLINE void forget_wait(u64 pointer, u64 now_ns)
{
	struct waiter *waiter = find_waiter(pointer);

	if (waiter) {
		waiter->since_ns = now_ns;
		waiter->ready_ns = 0;
		waiter->departure = LEFT_UNKNOWN;
	}
}

/* Ends the current task's slice. `departure` is LEFT_UNKNOWN also if it goes on running. */
INLINE void end_slice(u64 self, u64 next, enum departure departure)
{
	u64 now_ns = k_bpf_ktime_get_ns(), arrived_ns, expected, cut_ns;
	struct waits_control *control = get_waits_control();
	u32 cpu = k_bpf_get_smp_processor_id();
	struct run_queue *queue = run_queue_of(cpu);
	struct identity who = {};
	struct waiter *waiter;
	struct task *task;
	int wanted = 0;

	if (!control || !queue)
		return;
	expected = queue->running;
	arrived_ns = queue->slice_start_ns ?: now_ns;
	queue->running = next;
	queue->slice_start_ns = now_ns;
	if (expected != self)
		forget_wait(expected, now_ns);
	if (!k_bpf_get_current_pid_tgid()) {
		queue->idle_task = self;
		if (expected == self)
			add_turn(queue, &who, arrived_ns, now_ns);
		return;
	}
	task = describe_current(&who, &wanted);
	if (!task || !(waiter = find_or_add_waiter(control, self)))
		return;
	if (expected != self)
		arrived_ns = later(arrived_ns, later(waiter->since_ns, waiter->ready_ns));

	if (!waiter->is_target && wanted) {
		if (waiter->who.thread) {
			/* It became a target while it ran. */
			waiter->since_ns = arrived_ns;
			waiter->ready_ns = 0;
		}
		waiter->who = who;
		waiter->is_target = 1;
	}
	if (waiter->is_target) {
		struct blame blame = {control};
		u64 start_ns;

		cut_ns = control->cut_ns;
		settle_ready(control, waiter, arrived_ns);
		waiter->cpu = cpu + 1;
		start_ns = split_at_cut(control, waiter, cut_ns, arrived_ns, 1);
		blame.buffer = cut_ns & 1;
		blame.scope = queue->scope;
		if ((blame.record = record_of(control, &waiter->who, blame.buffer, blame.scope))) {
			blame.record->until_ns = now_ns;
			blame.record->is_target = wanted;
			blame.record->exiting = task->exiting;
			if (start_ns < arrived_ns) {
				add_ended_wait(blame.record, waiter, arrived_ns);
				start_ns = add_stretch(blame.record, waiter, start_ns, arrived_ns);
				if (start_ns < arrived_ns)
					blame_turns(&blame, queue, start_ns, arrived_ns);
			}
		}
	} else if (!waiter->since_ns && (settings.by_name || settings.by_user || settings.by_cgroup)) {
		/* Python may have found it asleep at the start, when it was still a target. */
		record_of(control, &who, control->cut_ns & 1, 0);
	}
	/* The copy in `straddlers` has to be there before Python can see that the wait is over. */
	FENCE();
	waiter->since_ns = now_ns;
	waiter->ready_ns = departure == LEFT_RUNNABLE ? now_ns : 0;
	waiter->who = who;
	waiter->cpu = cpu + 1;
	waiter->departure = departure;
	waiter->is_target = wanted;
	waiter->exiting = task->exiting;
	if (expected == self)
		add_turn(queue, &who, arrived_ns, now_ns);
}

/* Runs at sched_switch(preempt, prev, next, prev_state). Linux 5.18 added the last, in commit 9c2136be0878. */
RAW_TP_PROGRAM int on_switch(u64 *arguments)
{
	enum departure departure = LEFT_UNKNOWN;

	/* `preempt` is false for a task that is preempted on its way back to user mode. */
	if (arguments[0] & 1)
		departure = LEFT_RUNNABLE;
	else if (settings.has_state_argument)
		departure = (u32)arguments[3] ? LEFT_BLOCKED : LEFT_RUNNABLE;
	end_slice(arguments[1], arguments[2], departure);
	return 0;
}

/* Python runs this on each CPU after a cut. When it returns, no hook there still writes to the old maps. */
RAW_TP_PROGRAM int flush(u64 *arguments)
{
	u64 self = k_bpf_get_current_task();

	end_slice(self, self, LEFT_UNKNOWN);
	return 0;
}

/* Runs at sched_wakeup(task), once the task is on a run queue. That is where schedstat begins a wait too. */
RAW_TP_PROGRAM int on_wakeup(u64 *arguments)
{
	struct waiter *waiter = find_waiter(arguments[0]);
	struct waits_control *control;

	if (!waiter && (control = get_waits_control()))
		waiter = find_or_add_waiter(control, arguments[0]);
	if (waiter && !waiter->ready_ns)
		waiter->ready_ns = k_bpf_ktime_get_ns();
	return 0;
}

/* Runs at sched_waking(task) if sched_switch has no state. It tells a wake-up's migration from a waiting task's. */
RAW_TP_PROGRAM int on_waking(u64 *arguments)
{
	struct waiter *waiter = find_waiter(arguments[0]);

	if (waiter && waiter->departure == LEFT_UNKNOWN)
		waiter->departure = LEFT_WAKING;
	return 0;
}

/* Runs at sched_wakeup_new(task), where a task's life begins. No tracepoint tells which CPU it is given. */
RAW_TP_PROGRAM int on_new_task(u64 *arguments)
{
	struct waits_control *control = get_waits_control();
	struct waiter *waiter = control ? find_or_add_waiter(control, arguments[0]) : 0;
	u64 now_ns = k_bpf_ktime_get_ns();

	if (waiter)
		*waiter = (struct waiter){.since_ns = now_ns, .ready_ns = now_ns, .departure = NEVER_RAN};
	return 0;
}

/* The running task's slice is not among the turns yet, so its last identity has to do. */
INLINE void blame_running_task(const struct blame *blame, const struct run_queue *queue, u64 ns)
{
	const struct waiter *running = find_waiter(queue->running);

	if (queue->running == queue->idle_task)
		blame->record->sums.idle_ns += ns;
	else if (running && running->who.thread)
		blame_holder(blame, &running->who, ns);
}

INLINE void charge_before_move(struct waits_control *control, struct waiter *waiter, u32 cpu, u64 now_ns)
{
	u64 cut_ns = control->cut_ns, start_ns, slice_start_ns;
	struct run_queue *queue = run_queue_of(waiter->cpu - 1), *next_queue = run_queue_of(cpu);
	struct blame blame = {control, 0, cut_ns & 1};

	/* A task that sleeps is moved as it wakes. Its sleep can wait unless the two CPUs have different rows. */
	if (!queue || !next_queue || (!waiter->ready_ns && queue->scope == next_queue->scope))
		return;
	start_ns = split_at_cut(control, waiter, cut_ns, now_ns, 0);
	FENCE();
	waiter->since_ns = now_ns;
	blame.scope = queue->scope;
	if (!(blame.record = record_of(control, &waiter->who, blame.buffer, blame.scope)))
		return;
	blame.record->until_ns = now_ns;
	blame.record->is_target = 1;
	blame.record->exiting = waiter->exiting;
	start_ns = add_stretch(blame.record, waiter, start_ns, now_ns);
	slice_start_ns = earlier(later(queue->slice_start_ns, start_ns), now_ns);
	if (settings.blames && slice_start_ns < now_ns)
		blame_running_task(&blame, queue, now_ns - slice_start_ns);
	if (start_ns < slice_start_ns)
		blame_turns(&blame, queue, start_ns, slice_start_ns);
}

/* Runs at sched_migrate_task(task, cpu). If the task is on a run queue, that queue is locked. */
RAW_TP_PROGRAM int on_migrate(u64 *arguments)
{
	struct waits_control *control = get_waits_control();
	struct waiter *waiter = control ? find_or_add_waiter(control, arguments[0]) : 0;
	u64 now_ns = k_bpf_ktime_get_ns();

	if (!waiter)
		return 0;
	if (!settings.has_state_argument && !waiter->ready_ns && waiter->departure == LEFT_UNKNOWN)
		waiter->ready_ns = waiter->since_ns;
	if (waiter->is_target)
		charge_before_move(control, waiter, arguments[1], now_ns);
	waiter->cpu = (u32)arguments[1] + 1;
	waiter->queued_ns = now_ns;
	return 0;
}

/* Python runs this with (previous cut, cut, whether to blame), for the task in control->to_charge. */
RAW_TP_PROGRAM int charge_to_cut(u64 *arguments)
{
	u64 start_ns = arguments[0], end_ns = arguments[1];
	struct waits_control *control = get_waits_control();
	struct blame blame = {control, 0, start_ns & 1};
	struct run_queue *queue;
	struct waiter *waiter;

	if (!control)
		return 0;
	waiter = &control->to_charge;
	if (!(queue = run_queue_of(waiter->cpu - 1)))
		return 0;
	blame.scope = queue->scope;
	if (!(blame.record = record_of(control, &waiter->who, blame.buffer, blame.scope)))
		return 0;
	blame.record->until_ns = end_ns;
	blame.record->is_target = 1;
	blame.record->exiting = waiter->exiting;
	if (waiter->has_arrived && waiter->end_ns < end_ns) {
		start_ns = is_charged_late(waiter) ? 0 : start_ns;
		end_ns = waiter->end_ns;
		if (waiter->since_ns < end_ns)
			add_ended_wait(blame.record, waiter, end_ns);
	}
	start_ns = add_stretch(blame.record, waiter, later(start_ns, waiter->since_ns), end_ns);
	if (arguments[2] && start_ns < end_ns)
		blame_turns(&blame, queue, start_ns, end_ns);
	return 0;
}

/* sched_process_free(task) comes after the last switch and before the pointer is reused. */
RAW_TP_PROGRAM int on_free(u64 *arguments)
{
	u64 pointer = arguments[0];

	k_bpf_map_delete_elem(MAP(waiters), &pointer);
	return 0;
}
