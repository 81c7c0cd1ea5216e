"""What other tools take for an event is refused as what it is, and never blamed on the vendors' tables."""

import pytest

from ebpmu.errors import UsageError
from tests.unit.machines import catalog_of

TRACEPOINTS = ("sched:sched_switch", "probe:vfs_write", "syscalls:sys_enter_read")


@pytest.mark.parametrize("around", ["{}", " faults,{} ,cs", "{{faults,{}}}"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kprobe:vfs_read", "is a kprobe.*`perf probe FUNCTION`"),
        ("KRETPROBE:vfs_read", "is a kprobe"),
        ("kprobe/config1=1,retprobe/", "'kprobe/config1=1,retprobe/' is a kprobe"),
        ("uprobe:/bin/bash:readline", "is a uprobe.*`perf probe -x FILE FUNCTION`"),
        ("ur:/usr/bin/bash:readline", "is a uprobe"),
        ("probe:vfs_read", "no probe 'probe:vfs_read'.*`perf probe FUNCTION`"),
        ("probe_bash:readline", "no probe.*-x FILE"),
        ("sdt_libc:setjmp", "static probe"),
        ("sdt_*:*", "static probe"),
        ("%sdt_libc:setjmp", "static probe"),
        ("usdt:/bin/x:a:b", "static probe"),
        ("tracepoint:sched:sched_switch", "bpftrace's syntax"),
        ("ftrace:function", "function tracer"),
        ("./my_filter.c", "BPF program"),
        ("bpf-output/no-inherit,name=x/", "counts nothing"),
        ("dummy:u", "counts nothing"),
        ("num_cpus_online", "constant"),
        ("intel_pt//u", "hardware trace"),
        ("4:0x3c", "TYPE:CONFIG"),
        ("nfs:nfs_readpage_done", "no tracepoints of nfs"),
        ("io_uring:io_uring_create", "no tracepoints of io_uring"),
        ("sched:no_such_*", "no tracepoint matches"),
    ],
)
def test_it_is_named_for_what_it_is(tmp_path, around, text, message):
    with pytest.raises(UsageError, match=message) as refusal:
        catalog_of(tmp_path, tracepoints=TRACEPOINTS).resolve(around.format(text))
    assert "libpfm" not in str(refusal.value)


def test_a_label_is_no_event(tmp_path):
    (event,) = catalog_of(tmp_path).resolve("faults/ name=a.c /")
    assert event.name == "a.c"


def test_a_probe_is_counted_by_a_counter(tmp_path):
    catalog = catalog_of(tmp_path, tracepoints=TRACEPOINTS)
    (tmp_path / "tracing/dynamic_events").write_text("r8:probe/vfs_write _text+1234\n")
    events = catalog.resolve(",".join(TRACEPOINTS))
    assert [event.resolved.hook and event.resolved.hook.tracepoint for event in events] == [
        "sched_switch",
        None,
        "sys_enter",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sched.sched_switch", "did you mean sched:sched_switch"),
        ("syscalls:sys_enter_{read,write}", "write each name in full"),
    ],
)
def test_a_tracepoint_in_another_spelling_gets_ours(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        catalog_of(tmp_path, tracepoints=TRACEPOINTS).resolve(text)
