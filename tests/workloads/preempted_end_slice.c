/*
 * Runs counting.bpf.c as an ordinary program, and preempts a task that renames itself at each access to memory
 * in turn. Only some kernels preempt a tracepoint's program, and none at a place of our choosing.
 *
 * The compiler calls us before every load and store (-fsanitize-coverage=trace-loads,trace-stores).
 * The argument says what happens while the task is off its CPU:
 *
 *   switch    another task runs       flush    a drain gives up waiting too       rename    that task is renamed
 *
 * Each run prints a line of JSON, with a pair of numbers for the two counters wherever there are counts.
 */
#include <stdio.h>
#include <string.h>

#include "compat.h"

/* These stand in for the loader and the kernel. */
#undef DECLARE_SETTINGS
#undef DECLARE_MAP
#undef MAP
#define DECLARE_SETTINGS(type) static const type settings = {.counters = 2, .read_kinds = 0x5, .clock_is_counter = 1}
#define DECLARE_MAP(name) static struct map name##_map
#define MAP(name) (&name##_map)
#define k_bpf_map_lookup_elem lookup
#define k_bpf_map_update_elem update
#define k_bpf_get_smp_processor_id() 0
#define k_bpf_get_current_uid_gid() 0
#define k_bpf_get_current_cgroup_id() 1
#define k_bpf_get_current_task() running_task
#define k_bpf_get_current_pid_tgid() (running_task << 32 | running_task)
#define k_bpf_ktime_get_ns() events
#define k_bpf_get_current_comm(name, size) (memset(name, 0, size), 0)
#define k_bpf_get_ns_current_pid_tgid(...) no_answer()
#define k_bpf_current_task_under_cgroup(...) no_answer()
#define k_bpf_perf_event_output(...) no_answer()
#define k_bpf_map_delete_elem(...) no_answer()
#define k_bpf_perf_event_read(map, index) events
#define k_bpf_perf_event_read_value(map, index, reading, size) ((reading)->count = events)

#define UNINTERRUPTED __attribute__((no_sanitize("coverage")))
#define MAP_ENTRIES 8
#define VALUE_WORDS 1024

/* An array is a hash in which a lookup makes the entry. */
struct map {
	int is_array, key_bytes, value_bytes, used;
	char keys[MAP_ENTRIES][64];
	u64 values[MAP_ENTRIES][VALUE_WORDS] __attribute__((aligned(64)));
};

static u64 running_task, events;

static long no_answer(void)
{
	return -1;
}

UNINTERRUPTED static void *add_entry(struct map *map, const void *key)
{
	memcpy(map->keys[map->used], key, map->key_bytes);
	return map->values[map->used++];
}

UNINTERRUPTED static void *lookup(struct map *map, const void *key)
{
	for (int i = 0; i < map->used; i++)
		if (!memcmp(map->keys[i], key, map->key_bytes))
			return map->values[i];
	return map->is_array ? add_entry(map, key) : 0;
}

UNINTERRUPTED static long update(struct map *map, const void *key, const void *value, u64 flags)
{
	memcpy(lookup(map, key) ?: add_entry(map, key), value, map->value_bytes);
	return 0;
}

#include "counting.bpf.c"

enum { RENAMED = 1, OTHER = 2 };
static const char *meanwhile;
static long accesses_left;

static void switch_to(u64 task)
{
	on_switch((u64[]){0, running_task, task});
	running_task = task;
}

static void rename_itself(void)
{
	on_rename((u64[]){running_task});
}

static void preempt(void)
{
	switch_to(OTHER);
	events += 1000000;
	if (!strcmp(meanwhile, "flush") && flush((u64[]){FLUSH_SWAP, 1, 2}))
		flush((u64[]){FLUSH_FORCE, 1, 2});
	if (!strcmp(meanwhile, "rename"))
		rename_itself();
	events += 1000000;
	switch_to(RENAMED);
}

#define ON_ACCESS(kind) \
	UNINTERRUPTED void __sanitizer_cov_##kind(void *address) \
	{ \
		if (accesses_left && !--accesses_left) \
			preempt(); \
	}
#define ON_ACCESSES(bytes) ON_ACCESS(load##bytes) ON_ACCESS(store##bytes)
ON_ACCESSES(1)
ON_ACCESSES(2)
ON_ACCESSES(4) ON_ACCESSES(8) ON_ACCESSES(16)

	static void reset_maps(void)
{
	control_map = cpus_map = task_cache_map = fast_slots_map = (struct map){1, sizeof(u32)};
	deltas_0_map = deltas_1_map = (struct map){0, sizeof(struct delta_key), sizeof(struct delta)};
	tasks_map = (struct map){0, sizeof(u64), sizeof(struct task)};
}

static void print_counts(const char *name, const struct usage *sum)
{
	printf("\"%s\": [%llu, %llu], ", name, sum->readings[0].count, sum->readings[1].count);
}

static void print_result(void)
{
	struct usage rows[OTHER + 1] = {}, unattributed = {};

	for (int buffer = 0; buffer < 2; buffer++) {
		struct map *map = buffer ? &deltas_1_map : &deltas_0_map;

		for (int i = 0; i < map->used; i++) {
			struct delta *delta = (struct delta *)map->values[i];

			add_slice(&rows[delta->pid], &delta->usage, 1);
		}
		add_slice(&unattributed, &this_cpu()->totals[buffer].unattributed, 1);
	}
	printf("{");
	print_counts("renamed", &rows[RENAMED]);
	print_counts("other", &rows[OTHER]);
	print_counts("unattributed", &unattributed);
	printf("\"buffer\": %llu, \"lost\": %llu}\n", this_cpu()->buffer, get_control()->losses[LOSS_MISSED_SWITCHES]);
}

int main(int count, char **arguments)
{
	meanwhile = arguments[1];
	for (long access = 1;; access++) {
		reset_maps();
		running_task = RENAMED;
		flush((u64[]){FLUSH_START, 0, 1});
		events += 100;
		accesses_left = access;
		rename_itself();
		if (accesses_left > 0)
			return 0;
		events += 10;
		switch_to(OTHER);
		/* By now counting must be exact again. */
		events += 1;
		switch_to(RENAMED);
		print_result();
	}
}
