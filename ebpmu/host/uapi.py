"""The constants and structs of Linux's UAPI headers that we use, under the kernel's own names."""

from ctypes import Structure, c_char, c_int16, c_int32, c_uint8, c_uint32, c_uint64
from typing import Any


def _struct(name: str, *fields: tuple[Any, ...]) -> type[Structure]:
    # Without __slots__, ctypes would accept a misspelt field and ignore it.
    return type(name, (Structure,), {"_fields_": fields, "__slots__": ()})


def _each(type_: type, names: str, *bits: int) -> list[tuple[Any, ...]]:
    return [(name, type_, *bits) for name in names.split()]


# asm-generic/socket.h
SO_RCVBUFFORCE = 33

# linux/acct.h
AGROUP = 0x20

# linux/auxvec.h
AT_ENTRY = 9

# linux/bpf.h
BPF_MAP_CREATE, BPF_MAP_LOOKUP_ELEM, BPF_MAP_UPDATE_ELEM, BPF_MAP_DELETE_ELEM = 0, 1, 2, 3
BPF_MAP_LOOKUP_BATCH, BPF_MAP_LOOKUP_AND_DELETE_BATCH = 24, 25
BPF_PROG_LOAD, BPF_PROG_TEST_RUN, BPF_OBJ_GET_INFO_BY_FD, BPF_RAW_TRACEPOINT_OPEN = 5, 10, 15, 17
BPF_MAP_TYPE_HASH, BPF_MAP_TYPE_ARRAY, BPF_MAP_TYPE_PERF_EVENT_ARRAY, BPF_MAP_TYPE_CGROUP_ARRAY = 1, 2, 4, 8
BPF_MAP_TYPE_PERCPU_ARRAY, BPF_MAP_TYPE_RINGBUF = 6, 27
BPF_RINGBUF_BUSY_BIT, BPF_RINGBUF_HDR_SZ = 1 << 31, 8
BPF_PROG_TYPE_KPROBE, BPF_PROG_TYPE_PERF_EVENT, BPF_PROG_TYPE_RAW_TRACEPOINT = 2, 7, 17
BPF_F_MMAPABLE = 1 << 10
BPF_F_TEST_RUN_ON_CPU = 1
BPF_OBJ_NAME_LEN = 16
BPF_FUNC_perf_event_read_value = 55
BPF_LD, BPF_LDX, BPF_JMP, BPF_ALU64 = 0x00, 0x01, 0x05, 0x07
BPF_ADD, BPF_CALL, BPF_EXIT, BPF_MOV = 0x00, 0x80, 0x90, 0xB0
BPF_X, BPF_DW, BPF_MEM, BPF_PSEUDO_MAP_FD = 0x08, 0x18, 0x60, 1

bpf_insn = _struct(
    "bpf_insn", ("code", c_uint8), *_each(c_uint8, "dst_reg src_reg", 4), ("off", c_int16), ("imm", c_int32)
)
bpf_prog_info = _struct("bpf_prog_info", ("_skipped", c_char * 208), ("recursion_misses", c_uint64))
# These are the members of union bpf_attr, each as far as we need it.
bpf_attr_map_create = _struct(
    "bpf_attr",
    *_each(c_uint32, "map_type key_size value_size max_entries map_flags inner_map_fd numa_node"),
    ("map_name", c_char * BPF_OBJ_NAME_LEN),
)
bpf_attr_map_elem = _struct("bpf_attr", ("map_fd", c_uint32), *_each(c_uint64, "key value flags"))
bpf_attr_batch = _struct(
    "bpf_attr.batch", *_each(c_uint64, "in_batch out_batch keys values"), *_each(c_uint32, "count map_fd")
)
bpf_attr_prog_load = _struct(
    "bpf_attr",
    *_each(c_uint32, "prog_type insn_cnt"),
    *_each(c_uint64, "insns license"),
    *_each(c_uint32, "log_level log_size"),
    ("log_buf", c_uint64),
    *_each(c_uint32, "kern_version prog_flags"),
    ("prog_name", c_char * BPF_OBJ_NAME_LEN),
)
bpf_attr_test = _struct(
    "bpf_attr.test",
    *_each(c_uint32, "prog_fd retval data_size_in data_size_out"),
    *_each(c_uint64, "data_in data_out"),
    *_each(c_uint32, "repeat duration ctx_size_in ctx_size_out"),
    *_each(c_uint64, "ctx_in ctx_out"),
    *_each(c_uint32, "flags cpu"),
)
bpf_attr_info = _struct("bpf_attr.info", *_each(c_uint32, "bpf_fd info_len"), ("info", c_uint64))
bpf_attr_raw_tracepoint = _struct("bpf_attr.raw_tracepoint", ("name", c_uint64), ("prog_fd", c_uint32))

# linux/perf_event.h
perf_event_attr = _struct(
    "perf_event_attr",
    *_each(c_uint32, "type size"),
    *_each(c_uint64, "config sample_period sample_type read_format"),
    *_each(c_uint64, "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv", 1),
    *_each(c_uint64, "exclude_idle mmap comm freq inherit_stat enable_on_exec task watermark", 1),
    ("precise_ip", c_uint64, 2),
    *_each(c_uint64, "mmap_data sample_id_all exclude_host exclude_guest exclude_callchain_kernel", 1),
    *_each(c_uint64, "exclude_callchain_user mmap2 comm_exec use_clockid context_switch write_backward", 1),
    *_each(c_uint64, "namespaces ksymbol bpf_event aux_output cgroup text_poke build_id inherit_thread", 1),
    *_each(c_uint32, "wakeup_events bp_type"),
    *_each(c_uint64, "config1 config2 branch_sample_type sample_regs_user"),
    ("sample_stack_user", c_uint32),
    ("clockid", c_int32),
)
perf_event_mmap_page = _struct(
    "perf_event_mmap_page", ("_skipped", c_char * 1024), *_each(c_uint64, "data_head data_tail")
)
PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK, PERF_COUNT_SW_PAGE_FAULTS = range(3)
PERF_COUNT_SW_PAGE_FAULTS_MIN, PERF_COUNT_SW_PAGE_FAULTS_MAJ = 5, 6
PERF_COUNT_SW_ALIGNMENT_FAULTS, PERF_COUNT_SW_EMULATION_FAULTS = 7, 8
PERF_COUNT_SW_DUMMY, PERF_COUNT_SW_BPF_OUTPUT = 9, 10
PERF_COUNT_HW_BRANCH_INSTRUCTIONS = 4
PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING = 1 << 0, 1 << 1
PERF_FORMAT_LOST = 1 << 4
PERF_FLAG_FD_CLOEXEC = 1 << 3
PERF_EVENT_IOC_ENABLE, PERF_EVENT_IOC_DISABLE, PERF_EVENT_IOC_SET_OUTPUT = 0x2400, 0x2401, 0x2405
PERF_EVENT_IOC_ID, PERF_EVENT_IOC_SET_BPF = 0x80082407, 0x40042408
PERF_CONTEXT_MAX = 2**64 - 4095

PERF_SAMPLE_IP, PERF_SAMPLE_TID, PERF_SAMPLE_TIME, PERF_SAMPLE_ADDR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
PERF_SAMPLE_READ, PERF_SAMPLE_CALLCHAIN, PERF_SAMPLE_ID, PERF_SAMPLE_CPU = 1 << 4, 1 << 5, 1 << 6, 1 << 7
PERF_SAMPLE_PERIOD, PERF_SAMPLE_RAW, PERF_SAMPLE_BRANCH_STACK = 1 << 8, 1 << 10, 1 << 11
PERF_SAMPLE_REGS_USER, PERF_SAMPLE_STACK_USER = 1 << 12, 1 << 13
PERF_SAMPLE_WEIGHT, PERF_SAMPLE_DATA_SRC = 1 << 14, 1 << 15
PERF_SAMPLE_REGS_ABI_64 = 2
PERF_SAMPLE_BRANCH_USER, PERF_SAMPLE_BRANCH_ANY, PERF_SAMPLE_BRANCH_TYPE_SAVE = 1 << 0, 1 << 3, 1 << 16
PERF_BR_COND, PERF_BR_UNCOND, PERF_BR_IND, PERF_BR_CALL, PERF_BR_IND_CALL, PERF_BR_RET = range(1, 7)

PERF_RECORD_LOST, PERF_RECORD_COMM, PERF_RECORD_EXIT, PERF_RECORD_THROTTLE = range(2, 6)
PERF_RECORD_FORK, PERF_RECORD_READ, PERF_RECORD_SAMPLE, PERF_RECORD_MMAP2 = range(7, 11)
PERF_RECORD_LOST_SAMPLES, PERF_RECORD_SWITCH, PERF_RECORD_CGROUP = 13, 14, 19
PERF_RECORD_MISC_MMAP_DATA = PERF_RECORD_MISC_COMM_EXEC = PERF_RECORD_MISC_SWITCH_OUT = 1 << 13

PERF_MEM_OP_LOAD, PERF_MEM_OP_STORE = 0x02, 0x04
PERF_MEM_LVL_SHIFT, PERF_MEM_LVL_MISS = 5, 0x04
PERF_MEM_LVL_L1, PERF_MEM_LVL_LFB, PERF_MEM_LVL_L2, PERF_MEM_LVL_L3 = 0x08, 0x10, 0x20, 0x40
PERF_MEM_LVL_LOC_RAM, PERF_MEM_LVL_REM_RAM1, PERF_MEM_LVL_REM_RAM2 = 0x80, 0x100, 0x200
PERF_MEM_LVL_REM_CCE1, PERF_MEM_LVL_REM_CCE2, PERF_MEM_LVL_IO, PERF_MEM_LVL_UNC = 0x400, 0x800, 0x1000, 0x2000
PERF_MEM_SNOOP_SHIFT, PERF_MEM_SNOOP_HITM = 19, 0x10
PERF_MEM_LOCK_SHIFT, PERF_MEM_LOCK_LOCKED = 24, 0x02
PERF_MEM_LVLNUM_SHIFT = 33
PERF_MEM_REMOTE_SHIFT, PERF_MEM_REMOTE_REMOTE = 37, 0x01
PERF_MEM_HOPS_SHIFT, PERF_MEM_HOPS_0 = 43, 0x01

# linux/netlink.h and linux/genetlink.h
NETLINK_GENERIC, NLM_F_REQUEST, NLMSG_ERROR, NLA_F_NESTED = 16, 1, 2, 1 << 15
GENL_ID_CTRL, CTRL_CMD_GETFAMILY, CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME = 16, 3, 1, 2

# linux/taskstats.h
TASKSTATS_CMD_GET, TASKSTATS_CMD_ATTR_REGISTER_CPUMASK, TASKSTATS_CMD_ATTR_DEREGISTER_CPUMASK = 1, 3, 4
TASKSTATS_TYPE_PID, TASKSTATS_TYPE_STATS, TASKSTATS_TYPE_AGGR_PID, TASKSTATS_TYPE_AGGR_TGID = 1, 3, 4, 5
