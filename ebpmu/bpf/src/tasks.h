/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds out who a task is and whether it is a target. Task pointers are opaque keys and never dereferenced. */

DECLARE_MAP(control);
DECLARE_MAP(tasks);
DECLARE_MAP(initial_targets);
DECLARE_MAP(target_cgroup);

#define HASH_MULTIPLIER 0x9e3779b97f4a7c15ULL
#define RENAME_SETTLES_NS 20000000

struct ids {
	u32 tid;
	u32 pid;
};

INLINE struct control *get_control(void)
{
	u32 zero = 0;

	return k_bpf_map_lookup_elem(MAP(control), &zero);
}

INLINE int is_leader(u64 host_ids)
{
	return host_ids >> 32 == (u32)host_ids;
}

INLINE void count_loss(enum loss kind)
{
	struct control *control = get_control();

	if (control)
		__sync_fetch_and_add(&control->losses[kind], 1);
}

INLINE struct task *find_or_add_task(u64 pointer)
{
	struct task *task = k_bpf_map_lookup_elem(MAP(tasks), &pointer);

	if (!task) {
		struct task unknown = {};

		k_bpf_map_update_elem(MAP(tasks), &pointer, &unknown, BPF_NOEXIST);
		task = k_bpf_map_lookup_elem(MAP(tasks), &pointer);
	}
	return task;
}

INLINE u8 initial_flags(u64 namespace_inode, struct ids ids)
{
	struct target_key key = {namespace_inode, ids.pid, 0};
	u8 *of_process = k_bpf_map_lookup_elem(MAP(initial_targets), &key), *of_thread;
	u8 found = of_process ? *of_process : 0;

	key.id = ids.tid;
	key.is_thread = 1;
	of_thread = k_bpf_map_lookup_elem(MAP(initial_targets), &key);
	return of_thread ? found | *of_thread : found;
}

/* The helper answers only for a task's own namespace, so Python lists those that hold targets. */
INLINE u8 initial_flags_in_nested_namespace(void)
{
	struct control *control = get_control();
	struct ids ids;

	for (u32 i = 0; control && i < MAX_NESTED_NAMESPACES; i++) {
		u64 inode = control->nested_namespaces[i];

		if (!inode)
			break;
		if (!k_bpf_get_ns_current_pid_tgid(settings.namespace_device, inode, &ids, sizeof(ids)))
			return initial_flags(inode, ids);
	}
	return 0;
}

/* Completes the current task's state. Its ids stay 0 if it lives in another PID namespace than ours. */
INLINE void identify(struct task *task, u64 pointer)
{
	u64 host_ids;
	struct ids ids;

	if (task->identified)
		return;
	host_ids = k_bpf_get_current_pid_tgid();
	ids.tid = host_ids;
	ids.pid = host_ids >> 32;
	if (settings.namespace_inode)
		k_bpf_get_ns_current_pid_tgid(settings.namespace_device, settings.namespace_inode, &ids, sizeof(ids));
	task->tid = ids.tid;
	task->pid = ids.pid;
	if (is_leader(host_ids) && !task->leader_since_ns)
		task->leader_since_ns = k_bpf_ktime_get_ns();
	if (!task->thread) {
		/* It is older than the session. All such tasks lived at once, so their pointers and ids are unique. */
		if (settings.by_id || settings.by_name)
			task->target_flags = settings.namespace_inode && !ids.pid ? initial_flags_in_nested_namespace()
										  : initial_flags(0, ids);
		task->process = host_ids >> 32;
		task->thread = (pointer + host_ids * HASH_MULTIPLIER) | OLDER_THAN_SESSION;
		/* Python then knows the serial numbers of a thread that it finds asleep in /proc. */
		if (settings.serials_by_id && ids.pid) {
			task->process = SERIAL_BY_ID | ids.pid;
			task->thread = OLDER_THAN_SESSION | ids.tid;
		}
	}
	FENCE();
	task->identified = 1;
}

INLINE struct task *current_task(void)
{
	u64 pointer = k_bpf_get_current_task();
	struct task *task = find_or_add_task(pointer);

	if (task)
		identify(task, pointer);
	return task;
}

INLINE u64 cgroup_moves(void)
{
	struct control *control = get_control();

	return control ? control->cgroup_moves : 0;
}

/* The tracepoint comes before the new name is in place, so a name that is read soon after may be the old one. */
INLINE int name_is_settled(struct task *task)
{
	if (task->renamed_ns && k_bpf_ktime_get_ns() - task->renamed_ns > RENAME_SETTLES_NS)
		task->renamed_ns = 0;
	return !task->renamed_ns;
}

/* settings.by_cgroup is the number of cgroups in the map. */
INLINE int is_in_target_cgroup(void)
{
	for (u32 i = 0; i < MAX_TARGET_CGROUPS && i < settings.by_cgroup; i++)
		if (k_bpf_current_task_under_cgroup(MAP(target_cgroup), i) == 1)
			return 1;
	return 0;
}

INLINE void note_cgroup(struct task *task)
{
	task->moves_seen = cgroup_moves();
	task->cgroup = k_bpf_get_current_cgroup_id();
	if (settings.by_cgroup)
		task->in_target_cgroup = is_in_target_cgroup();
}

INLINE int name_matches(const u8 *name)
{
	struct control *control = get_control();
	u64 states = 1;

	if (!control)
		return 0;
	for (u32 i = 0; i < TASK_COMM_LEN - 1 && name[i]; i++)
		states = (states & control->name_steps[name[i]]) << 1 | (states & control->name_loops);
	return (states & control->name_accepts) != 0;
}

INLINE int may_be_target(u64 pointer)
{
	struct task *task;

	if (!settings.by_id)
		return 1;
	task = k_bpf_map_lookup_elem(MAP(tasks), &pointer);
	return task && task->target_flags & (TARGET_THREAD | TARGET_PROCESS);
}

INLINE int is_target(const struct task *task, const u8 *name)
{
	if (settings.by_id && !(task->target_flags & (TARGET_THREAD | TARGET_PROCESS)))
		return 0;
	if (settings.by_cgroup && !task->in_target_cgroup)
		return 0;
	if (settings.by_user && (u32)k_bpf_get_current_uid_gid() != settings.uid)
		return 0;
	return !settings.by_name || task->target_flags & TARGET_NAMED || name_matches(name);
}
