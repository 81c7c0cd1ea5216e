"""Reports on a history that the real kernel has given."""

import json
import subprocess
import time

from tests.exporter import running_exporter
from tests.support import ebpmu
from tests.workloads.puppet import build


def test_a_burst_is_explained_after_its_program_has_exited_and_been_deleted(node, tmp_path):
    program, folder = build("burst.c", tmp_path, ("-O2", "-g")), tmp_path / "history"
    cgroup = node.container("shop/web", "app")
    joined = "sh", "-ec", 'echo $$ > "$0/cgroup.procs"; exec "$@"', cgroup.folder
    with running_exporter(
        "--record", folder, "--profile", "--by", "comm", "--cgroup", cgroup.path
    ) as exporter:
        began = time.monotonic_ns()
        subprocess.run([*joined, program, "700"], check=True)
        elapsed_ns = time.monotonic_ns() - began
        program.unlink()
        exporter.after_a_drain()
        exported = exporter.after_a_drain().value("comm_cpu_seconds_total", comm="burst")

    result = json.loads(ebpmu("report", folder, "--comm", "burst", "--by", "comm", "--json").stdout)
    (cpu_ns,) = (row["cpu_ns"] for row in result["rows"] if row["comm"] == "burst")
    assert cpu_ns / 1e9 == exported
    # Its own clock has its time as the shell too.
    assert 0.9 * 700e6 < cpu_ns < elapsed_ns
    assert result["functions"][0]["label"] == "hot"
    stacks = ([result["frames"][at]["symbol"] for at in each["frames"]] for each in result["stacks"])
    assert {tuple(names[1:3]) for names in stacks if names[0] == "hot"} == {("caller", "main")}
    annotation = json.loads(ebpmu("annotate", folder, "hot", "--pod", "shop/web", "--json").stdout)
    assert {each["line"] for each in annotation["instructions"] if any(each["weights"].values())} <= {
        8,
        9,
        10,
        11,
    }
    assert all(each["text"] for each in annotation["instructions"])
