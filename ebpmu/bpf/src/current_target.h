/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tells a program that can run at any moment whether the current task is a target. */

/* Works on a copy, since we may have interrupted the counting program halfway through the original. */
INLINE int is_current_a_target(struct task *task)
{
	u64 pointer = k_bpf_get_current_task();
	struct task *known = k_bpf_map_lookup_elem(MAP(tasks), &pointer);
	u8 name[TASK_COMM_LEN] = {};

	if (known)
		*task = *known;
	identify(task, pointer);
	if (settings.by_cgroup)
		note_cgroup(task);
	if (settings.by_name)
		k_bpf_get_current_comm(name, sizeof(name));
	return is_target(task, name);
}
