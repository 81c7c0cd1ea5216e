"""`export --profile` on the real kernel. Every stack is of the test's own workload."""

import os
import select
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest

from ebpmu.agent.profile_requests import MOST_REQUESTS
from ebpmu.errors import UsageError
from ebpmu.host.processes import descendants
from tests.exporter import running_exporter
from tests.go_pprof import read_pprof
from tests.support import as_nobody, ebpmu, wait_until
from tests.unit.histories import recordings_in
from tests.workloads.puppet import build

PATH = "/debug/pprof/profile"
# At 19 Hz a busy machine could leave a brief workload without samples.
OFTEN = "--profile=cpu-clock/freq=199,name=clock/"
SCRIPT = """
import time
def hot():
    for _ in range(10000): pass
def caller():
    while time.process_time() < 0.5: hot()
caller()
"""


@pytest.fixture(scope="module")
def burst(tmp_path_factory):
    return build("burst.c", tmp_path_factory.mktemp("burst"), ("-O2", "-g", "-fomit-frame-pointer"))


def inside(cgroup, *command):
    return ["sh", "-ec", 'echo $$ > "$0/cgroup.procs"; exec "$@"', *map(str, (cgroup.folder, *command))]


@contextmanager
def spinning(cgroup, program):
    with subprocess.Popen(inside(cgroup, program, 600_000)) as process:
        try:
            yield process
        finally:
            process.kill()


def stacks_in(folder, function):
    """The whole stacks that have this function, from it outwards."""
    for profile in (each.samples() for each in recordings_in(folder)):
        for each in profile.bins:
            frames = [profile.frames[index] for index in each.stack]
            names = [frame.symbol for frame in frames]
            if function in names and not each.cut:
                yield frames[names.index(function) :]


def test_programs_that_are_gone_before_the_next_drain_have_names_callers_lines_and_code(burst, tmp_path):
    copy, script, folder = shutil.copy(burst, tmp_path / "gone"), tmp_path / "gone.py", tmp_path / "history"
    script.write_text(SCRIPT)
    steps = f"{copy} 300; rm {copy}; /usr/bin/python3 {script}; rm {script}"
    ebpmu("export", "--record", folder, OFTEN, "--listen", "none", "-i", 60, "--", "sh", "-ec", steps)
    stacks = list(stacks_in(folder, "hot"))
    native = [each for each in stacks if each[0].kind == "native"]
    assert {tuple(frame.symbol for frame in each[:3]) for each in native} == {("hot", "caller", "main")}
    assert {each[1].source_line for each in native} == {"burst.c:16"}
    in_python = [[frame for frame in each if frame.kind == "python"] for each in stacks if each not in native]
    assert {(each[1].symbol, each[1].source_line) for each in in_python} == {("caller", "gone.py:6")}
    (profile,) = (each.samples() for each in recordings_in(folder))
    start = native[0][0].offset - native[0][0].symbol_offset
    (code,) = (
        each.code for each in profile.code if (each.module, each.start) == (native[0][0].module, start)
    )
    assert code and code in Path(burst).read_bytes()


def open_files(pid):
    found = []
    for each in (pid, *descendants([pid])):
        with suppress(OSError):
            for link in Path(f"/proc/{each}/fd").iterdir():
                with suppress(OSError):
                    found.append(os.readlink(link))
    return found


def test_deleted_programs_are_let_go_and_a_killed_child_costs_no_callers(burst, new_cgroup, tmp_path):
    cgroup, folder = new_cgroup("bursts"), tmp_path / "history"
    # A capture is closed at an eighth of the size.
    arguments = "--record", folder, "--max-size", "256K", OFTEN, "--cgroup", cgroup.path
    with running_exporter(*arguments) as exporter:
        agent = exporter.process.pid
        for name in ("first", "second"):
            copy = shutil.copy(burst, tmp_path / name)

            def is_recorded(copy=copy):
                with suppress(UsageError):  # a capture may be deleted as we open it
                    found = [(each[0].module.path, each[1].symbol) for each in stacks_in(folder, "hot")]
                    return (str(copy), "caller") in found

            with spinning(cgroup, copy):
                wait_until(is_recorded)
            os.unlink(copy)
            for child in descendants([agent]):
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
            wait_until(lambda copy=copy: f"{copy} (deleted)" not in open_files(agent))


@pytest.mark.needs("go")
def test_go_pprof_gets_each_containers_stacks_and_the_metrics_keep_their_events(burst, node):
    pod, container = node.cgroup(node.pod_path("shop/web")), node.container("shop/web", "app")
    # No tick comes in time to serve the request.
    arguments = "--profile", "-e", "page-faults", "-i", 60, "--cgroup", pod.path
    with spinning(container, burst) as process, running_exporter(*arguments) as exporter:
        assert f"serving stacks at {PATH}" in exporter.messages
        url = f"http://{exporter.url.netloc}{PATH}?seconds=1"
        profile = wait_until(lambda: (got := read_pprof(url)).samples and got)
        assert exporter.scrape().by("event", "event_available") == {"page-faults": 1}
    assert (profile.types, profile.period) == ("samples/count cpu/nanoseconds[dflt]", 10**9 // 19)
    labels = {"namespace": "shop", "pod": "web", "container": "app", "comm": "burst", "pid": str(process.pid)}
    assert all(each.labels == labels and "caller" in each.stack for each in profile.samples)


@pytest.mark.needs("go")
def test_a_request_has_exactly_the_samples_of_its_time(new_cgroup, split, tmp_path):
    """A request is seen to have begun by the answer to a shorter one that was sent after it."""
    cgroup, folder = new_cgroup("faults"), tmp_path / "history"
    arguments = "--profile=page-faults/period=1,name=faults/", "--record", folder, "--cgroup", cgroup.path
    with running_exporter(*arguments, "-i", 0.3) as exporter, closing(exporter.connect()) as connection:
        subprocess.run(inside(cgroup, shutil.copy(split, tmp_path / "before"), 1, 5), check=True)
        for seconds in (2, 4, 8, 16):
            exporter.after_a_drain()  # a request may begin at the last drain
            connection.request("GET", f"{PATH}?seconds={seconds}")
            assert exporter.get(f"{PATH}?seconds=1")[0] == 200
            subprocess.run(inside(cgroup, split, 1, 5), check=True)
            is_in_time = not select.select([connection.sock], [], [], 0.5)[0]
            (tmp_path / "p.pb.gz").write_bytes(connection.getresponse().read())
            if is_in_time:
                break
    weights = Counter()
    for each in read_pprof(tmp_path / "p.pb.gz").samples:
        weights[each.labels["comm"], each.stack[0]] += each.weight
    assert (weights["split", "heavy"], weights["split", "light"]) == (15, 5)
    assert "before" not in {comm for comm, _ in weights}


@pytest.mark.concurrent
def test_requests_are_bounded_starve_nothing_and_end_with_their_client():
    with running_exporter("--profile", "-p", os.getpid()) as exporter, ExitStack() as clients:
        assert exporter.get(f"{PATH}?seconds=301") == (400, b"seconds must be a whole number from 1 to 300\n")
        assert exporter.get("/debug/pprof/allocs")[0] == 404
        connections = [clients.enter_context(closing(exporter.connect())) for _ in range(MOST_REQUESTS + 1)]
        for each in connections:
            each.request("GET", f"{PATH}?seconds=300")
        (refused,) = wait_until(lambda: select.select([each.sock for each in connections], [], [], 1)[0])
        assert b" 429 " in refused.recv(100)
        assert exporter.get("/healthz")[0] == 200
        exporter.after_a_drain()
        next(each for each in connections if each.sock is not refused).close()
        wait_until(lambda: exporter.get(f"{PATH}?seconds=1")[0] == 200)


@pytest.mark.parametrize("flags", [(), ("--profile", "--no-pprof")])
@pytest.mark.concurrent
def test_stacks_are_served_only_if_asked_for(flags, tmp_path):
    with running_exporter("--record", tmp_path, "-p", os.getpid(), *flags) as exporter:
        assert exporter.get(f"{PATH}?seconds=1") == (404, b"ebpmu serves /metrics and /healthz\n")
        assert PATH not in exporter.messages


@pytest.mark.concurrent
def test_without_ptrace_it_says_what_is_missing():
    prefix = as_nobody("bpf", "perfmon")
    result = ebpmu("export", "--profile", "--listen", "127.0.0.1:0", "--", "true", prefix=prefix)
    assert "without CAP_SYS_PTRACE" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--profile=", "the event list is empty"),
        ("--profile --no-pprof", "needs --profile and --record"),
        ("-e faults/name=x/ --profile=cs/name=x/", "two different events 'x'"),
    ],
)
@pytest.mark.concurrent
def test_bad_options(flags, message):
    assert (
        message in ebpmu("export", "--listen", "127.0.0.1:0", *flags.split(), "--", "true", status=2).stderr
    )
