/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Hides the differences between the two loaders, and declares the helpers, so that no other header is needed. */
#pragma once

#define INLINE static inline __attribute__((always_inline))
#define FENCE() asm volatile("" ::: "memory")
/* Left alone, a compiler turns arithmetic into branches, or checks one register and indexes with another. */
#define OPAQUE(value) asm volatile("" : "+r"(value))

/* Python creates every map before loading, so the C only has to name them. */
#ifdef EBPMU_BCC

#define DECLARE_MAP(name) struct name##_is_passed_as_a_macro
#define MAP(name) ((void *)bpf_pseudo_fd(1, MAP_FD_##name))
#define DECLARE_SETTINGS(type) static const type settings = {EBPMU_SETTINGS}
#define RAW_TP_PROGRAM
#define PERF_EVENT_PROGRAM
#define KPROBE_PROGRAM

#else

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;

#define SECTION(name) __attribute__((section(name), used))
/* libbpf insists on a definition; the loader replaces this placeholder array with the real map. */
#define DECLARE_MAP(name) \
	struct { \
		int (*type)[2]; \
	} name##_map SECTION(".maps")
#define MAP(name) ((void *)&name##_map)
#define DECLARE_SETTINGS(type) const volatile type settings = {}
#define RAW_TP_PROGRAM SECTION("raw_tp")
#define PERF_EVENT_PROGRAM SECTION("perf_event")
#define KPROBE_PROGRAM SECTION("kprobe")

char licence[] SECTION("license") = "Dual MIT/GPL";

#endif

/* Each helper has its name from bpf-helpers(7) after "k_", since BCC has declarations of its own. */
#define HELPER(number, result, name, ...) static result (*const name)(__VA_ARGS__) = (void *)number
HELPER(1, void *, k_bpf_map_lookup_elem, void *map, const void *key);
HELPER(2, long, k_bpf_map_update_elem, void *map, const void *key, const void *value, u64 flags);
HELPER(3, long, k_bpf_map_delete_elem, void *map, const void *key);
HELPER(5, u64, k_bpf_ktime_get_ns, void);
HELPER(7, u32, k_bpf_get_prandom_u32, void);
HELPER(8, u32, k_bpf_get_smp_processor_id, void);
HELPER(14, u64, k_bpf_get_current_pid_tgid, void);
HELPER(15, u64, k_bpf_get_current_uid_gid, void);
HELPER(16, long, k_bpf_get_current_comm, void *name, u32 size);
HELPER(22, u64, k_bpf_perf_event_read, void *map, u64 index);
HELPER(25, long, k_bpf_perf_event_output, void *context, void *map, u64 index, void *data, u64 size);
HELPER(35, u64, k_bpf_get_current_task, void);
HELPER(37, long, k_bpf_current_task_under_cgroup, void *map, u32 index);
HELPER(55, long, k_bpf_perf_event_read_value, void *map, u64 index, void *reading, u32 size);
HELPER(67, long, k_bpf_get_stack, void *context, void *addresses, u32 size, u64 flags);
HELPER(80, u64, k_bpf_get_current_cgroup_id, void);
HELPER(109, long, k_bpf_send_signal, u32 signal);
HELPER(112, long, k_bpf_probe_read_user, void *to, u32 size, u64 address);
HELPER(113, long, k_bpf_probe_read_kernel, void *to, u32 size, u64 address);
HELPER(114, long, k_bpf_probe_read_user_str, void *to, u32 size, u64 address);
HELPER(119, long, k_bpf_read_branch_records, void *context, void *records, u32 size, u64 flags);
HELPER(120, long, k_bpf_get_ns_current_pid_tgid, u64 device, u64 inode, void *ids, u32 size);
HELPER(130, long, k_bpf_ringbuf_output, void *map, void *data, u64 size, u64 flags);

/* A loader can make copies of a program, and then writes each one's number over this mark. */
#define COPY_MARK 2059198177
INLINE u32 copy_number(void)
{
	u64 number = COPY_MARK;

	OPAQUE(number);
	return number;
}

#define E2BIG 7
#define BPF_ANY 0
#define BPF_NOEXIST 1
#define BPF_F_CURRENT_CPU 0xffffffffULL
#define BPF_F_USER_STACK (1 << 8)
#define BPF_RB_NO_WAKEUP 1
#define CLONE_VM 0x100
#define CLONE_THREAD 0x10000
