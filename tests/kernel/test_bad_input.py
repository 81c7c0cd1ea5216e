"""One clear message, the right status, and no measuring."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import EBPMU, NOBODY, after_mounts, as_nobody, ebpmu, start_ebpmu, stat_json, wait_until

pytestmark = pytest.mark.concurrent


def refused(*arguments, status, **options):
    result = ebpmu(*arguments, status=status, **options)
    assert result.stdout == ""
    (message,) = result.stderr.splitlines()
    assert "measuring" not in message
    return message


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        ("stat -e page-fualts", 2, "did you mean page-faults"),
        ("top -e LLC_MISES", 2, "did you mean LLC_MISSES"),
        ("stat -e sched:sched_swich", 2, "did you mean sched:sched_switch"),
        ("stat -e task-clock:u", 2, "does not obey the modifier :u"),
        ("trace -e 'syscalls:*'", 2, "more than 32 events"),
        ("stat -e software/config=9999/", 1, "does not offer it"),
        ("stat -p 4194305", 2, "there is no process 4194305"),
        ("stat -p ''", 2, "nothing matched"),
        ("stat -p redis", 2, "use --comm"),
        ("top -t 4194305", 2, "there is no thread"),
        ("stat --cgroup /no/such", 2, "there is no cgroup '/no/such'"),
        ("stat -u no-such-user", 2, "there is no user"),
        ("stat -C 9999", 2, "CPU 9999 does not exist"),
        ("stat -C 3-1", 2, "runs backwards"),
        ("stat -- no-such-command", 127, "command not found"),
        ("stat -- /etc/passwd", 126, "Permission denied"),
        ("stat -o /no/such/file -- true", 2, "cannot write to '/no/such/file'"),
        ("stat -o /proc -- true", 2, "Is a directory"),
        ("stat -I 1", 2, "between 10 ms"),
        ("stat -d nan", 2, "not a time"),
        ("top -i 0,5", 2, "not a time"),
        ("stat -r 3", 2, "repeats a COMMAND"),
        ("stat -r 3 --by thread -- true", 2, "new ids"),
        ("stat --json --csv", 2, "not allowed with"),
        ("stat --by colour", 2, "choose from process, thread"),
        ("top --sort colour", 2, "cannot sort by"),
        ("top -H --by cpu", 2, "contradicts"),
        ("stat -a -p 1", 2, "contradicts"),
        ("stat --no-inherit", 2, "applies to -p"),
        ("stat --max-threads 99999999", 2, "thread limit"),
        ("top 812", 127, "write -p 812"),
        ("stat 'ls | wc'", 127, "sh -c"),
        ("trace --waits", 2, "`trace` takes --off-cpu"),
        ("stat --sort runq -e faults -d 1", 2, "add --waits"),
        ("stat --per-thread -x,", 2, "for perf's -x use --csv"),
        ("stat --by process,thread", 2, "one of each"),
        ("stats", 2, "did you mean stat?"),
        ("TOP", 2, "did you mean top?"),
        ("help shareing", 2, "did you mean sharing?"),
        ("record -g ./no-such-program", 127, "no-such-program"),
        ("c2c record", 2, "use `ebpmu sharing`"),
        ("''", 2, "choose from top, stat"),
    ],
)
def test_wrong_calls(arguments, status, expected):
    assert expected in refused(*shlex.split(arguments), status=status)


def test_input_as_people_type_it(puppet, new_puppet, new_cgroup):
    other, cgroup = new_puppet(), new_cgroup("typed")
    for each in (puppet, other):
        cgroup.add(each.pid)
        each.start("forever")
    loosely = [
        "-e",
        " FAULTS , cs,",
        "--by",
        "Thread",
        "--backend",
        "LIBBPF",
        "-d",
        "0.1 S",
        "-C",
        f" 0 - {os.cpu_count() - 1} ",
    ]
    for target in (
        ["-p", f"{puppet.pid}\n{other.pid}\r\n"],
        ["--cgroup", f"{cgroup.folder}/"],
        ["--cgroup", cgroup.path[1:]],
    ):
        result = stat_json(*loosely, *target)
        assert list(result["totals"]) == ["FAULTS", "cs"]
        assert {row["tid"] for row in result["rows"]} == {puppet.pid, other.pid}


def test_a_dead_process_and_a_thread_given_as_a_process(puppet, new_fifo):
    zombie, thread = puppet.do(f"spawn end side await {new_fifo('never')} end")
    wait_until(lambda: "zombie" in Path(f"/proc/{zombie}/status").read_text())
    assert "already exited" in refused("stat", "-p", zombie, status=2)
    assert f"use -t {thread} or -p {puppet.pid}" in refused("stat", "-p", thread, status=2)


def test_a_refused_run_neither_starts_the_command_nor_touches_the_output(tmp_path):
    old, new, mark = tmp_path / "old", tmp_path / "new", tmp_path / "ran"
    old.write_text("keep me")
    for output in (old, new):
        refused("stat", "-e", "software/config=9999/", "-o", output, "--", "touch", mark, status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["old"]
    assert old.read_text() == "keep me"


def test_a_file_that_the_kernel_cannot_execute(tmp_path):
    script = tmp_path / "no-shebang"
    script.write_bytes(b"\0\1\2")
    script.chmod(0o755)
    assert "Exec format error" in ebpmu("stat", "--", script, status=126).stderr


def test_a_full_disk():
    assert "No space left" in ebpmu("stat", "-o", "/dev/full", "--", "true", status=1).stderr


@pytest.mark.parametrize("arguments", ["top -b -i 0.01", "top --json -i 0.01", "stat --csv -I 10"])
def test_a_closed_pipe(arguments):
    process = start_ebpmu(*arguments.split(), "-e", "faults")
    process.stdout.close()
    messages = [line for line in process.stderr if "the kernel hid" not in line]
    assert (process.wait(), messages) == (
        1,
        ["ebpmu: stopped, since the reader of standard output has closed the pipe\n"],
    )


def test_a_hard_descriptor_limit():
    events = ",".join(f"faults/name=e{index}/" for index in range(32))
    assert "too many open files" in refused(
        "stat", "-e", events, status=1, prefix=["prlimit", "--nofile=40:40"]
    )


def test_without_cgroup_v2_cgroups_are_unknown_not_the_root():
    prefix = after_mounts("umount -a -l -t cgroup2")
    assert "cgroup v2 is not mounted" in refused("stat", "--by", "cgroup", status=1, prefix=prefix)
    assert stat_json("--", "true", prefix=prefix)["rows"][0]["cgroup"] is None


def test_a_user_namespace():
    assert "user namespace" in refused("stat", status=1, prefix=["unshare", "--map-root-user"])


@pytest.fixture
def as_sudoer(tmp_path):
    """`nobody` may use the real sudo, inside a mount namespace of the test's own."""
    rules = tmp_path / "sudoers"
    rules.write_text("Defaults !fqdn\nnobody ALL=(ALL) NOPASSWD: ALL\n")
    rules.chmod(0o440)
    return [*after_mounts(f"mount --bind {rules} /etc/sudoers"), *as_nobody()]


def test_missing_privileges_come_with_a_sudo_line_that_works(as_sudoer):
    message = refused(
        "stat", "--waits", "-e", "{faults,cs}", "--", "echo", "a b", status=1, prefix=as_nobody()
    )
    assert "lacks CAP_BPF and CAP_PERFMON" in message
    line = message.partition("Try: ")[2]
    assert line.startswith(f"sudo {EBPMU} ")
    assert subprocess.check_output([*as_sudoer, "sh", "-c", line], text=True, cwd="/").startswith("a b\n")


def test_under_sudo_the_command_and_the_file_are_the_callers(as_sudoer, tmp_path):
    show = ["sh", "-c", "echo $USER; grep -E '^(Uid|Gid|Groups|CapPrm)' /proc/$$/status"]
    file, sudo = tmp_path / "result", [*as_sudoer, "sudo", "-n"]
    shown = ebpmu("stat", "-r", 2, "-o", file, "--", *show, prefix=sudo, cwd="/").stdout.split()
    ids = [str(NOBODY)] * 4
    assert shown == ["nobody", "Uid:", *ids, "Gid:", *ids, "Groups:", ids[0], "CapPrm:", "0" * 16] * 2
    assert (file.stat().st_uid, file.stat().st_gid) == (NOBODY, NOBODY)
    assert "grep" in file.read_text()
    assert ebpmu("stat", "--as-root", "-o", file, "--", "id", "-u", prefix=sudo, cwd="/").stdout == "0\n"
