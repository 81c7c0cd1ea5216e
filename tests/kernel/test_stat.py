import csv
import io
import json
import os
import re
import resource
import signal
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.kernel import oracle
from tests.support import EBPMU, ebpmu, has_pmu, perf_stat, real_losses, start_ebpmu, stat_json, wait_until

HOSTILE_NAME = "=1+1,%22%1b[2J%0a%e2%82"


def test_json_has_the_promised_shape(backend, program, writes):
    impossible = "software/config=9999/"
    result = stat_json(
        "-e", f"{writes}, Page_Faults", "-e", impossible, "--backend", backend, "--", program, "write", 42
    )
    assert (result["schema"], result["by"], real_losses(result["lost"])) == (1, "process", {})
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", result["time"])
    assert datetime.fromisoformat(result["time"]) <= datetime.now(UTC)
    assert [
        (event["name"], event["available"], bool(event["reason"]), event["coverage"])
        for event in result["events"]
    ] == [
        ("writes", True, False, 1.0),
        ("Page_Faults", True, False, 1.0),
        (impossible, False, True, None),
    ]
    (row,) = result["rows"]
    assert row["counts"] == result["totals"]
    assert (row["counts"]["writes"], row["counts"][impossible]) == (42, None)
    assert (row["comm"], row["exited"], "ipc" in row["metrics"]) == ("puppet", True, False)
    assert row["coverage"] == {"writes": 1.0, "Page_Faults": 1.0, impossible: None}
    assert row["cpu_ns"] > 0
    assert row["cgroup"].startswith("/")


def test_json_parses_in_jq_although_the_command_prints():
    result = subprocess.run(
        f"{EBPMU} stat --json -- echo hi | jq -r '.rows[0].comm'", shell=True, capture_output=True, text=True
    )
    assert result.stdout == "echo\n"
    assert "hi\n" in result.stderr


def test_a_command_is_counted_from_its_exec():
    result = stat_json("-e", "page-faults,syscalls:sys_enter_execve,syscalls:sys_exit_execve", "--", "true")
    faults, *execs = result["totals"].values()
    assert execs == [0, 1]
    assert faults == pytest.approx(perf_stat("page-faults", ["true"])["page-faults"], abs=10)


def test_the_table_has_exact_numbers_and_sums_the_rows_it_leaves_out(program, writes):
    steps = "write 12345 times 5 fork name child write 10 end end"
    lines = ebpmu("stat", "-e", writes, "--rows", 2, program, *steps.split()).stdout.splitlines()
    assert lines[0].split() == ["PID", "CPU", "writes", "COMMAND"]
    assert [line.partition(" ms")[2].split(None, 1) for line in lines[1:5]] == [
        ["12,345", "puppet"],
        ["10", "child"],
        ["40", "[4 more; --rows 0 shows all]"],
        ["12,395", "[total]"],
    ]


def test_a_full_map_is_a_visible_row_with_a_warning(program, writes, room_for_tasks):
    result = ebpmu(
        "stat", "-e", writes, "--max-threads", 2, program, "times", 50, "fork", "write", 100, "end", "end"
    )
    assert re.search(r"[1-5],\d00  \[overflow\]\n.* 5,000  \[total\]", result.stdout)
    assert "--max-threads" in result.stderr


def test_names_stay_text_in_every_format(program, writes):
    command = ["-e", writes, "--", program, "name", HOSTILE_NAME, "write", 1]
    assert stat_json(*command)["rows"][0]["comm"] == '=1+1,"\x1b[2J\n\\xe2\\x82'
    escaped = '=1+1,"\\x1b[2J\\n\\xe2\\x82'
    (row,) = csv.DictReader(io.StringIO(ebpmu("stat", "--csv", *command).stdout))
    assert (row["comm"], row["writes"], row["kind"]) == (f"'{escaped}", "1", "process")
    for tool in ("stat", "top"):
        table = ebpmu(tool, *command).stdout
        assert escaped in table
        assert "\x1b" not in table


@pytest.mark.parametrize("form", ["--json", "--csv"])
def test_intervals_add_up_to_the_whole(program, writes, form):
    output = ebpmu(
        "stat", form, "-I", 20, "-e", writes, program, "times", 20, "write", 50, "spin", 10, "end"
    ).stdout
    if form == "--json":
        counts = [json.loads(line)["totals"]["writes"] for line in output.splitlines()]
    else:
        counts = [int(row["writes"]) for row in csv.DictReader(io.StringIO(output))]
    assert sum(counts) == 1000
    assert len(counts) > 1


def test_repeats_give_the_mean_and_spread(program, writes, tmp_path):
    script = f"echo >> {tmp_path}/runs; exec {program} write $(wc -l < {tmp_path}/runs)0"
    result = stat_json("-r", 3, "-e", writes, "--", "sh", "-c", script)
    assert [run["totals"]["writes"] for run in result["runs"]] == [10, 20, 30]
    assert result["totals"] == {"writes": 20}
    assert result["spread"] == {"writes": {"mean": 20, "stddev": 10, "min": 10, "max": 30}}
    assert {row["comm"]: row["counts"]["writes"] for row in result["rows"]} == {
        "sh": 0,
        "wc": 0,
        "puppet": 20,
    }
    assert "50 ±20.0%  puppet" in ebpmu("stat", "-r", 3, "-e", writes, "--", "sh", "-c", script).stdout


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_the_status_is_the_commands(script, status):
    assert "[total]" in ebpmu("stat", "--", "sh", "-c", script, status=status).stdout


def test_beside_a_target_a_command_only_sets_duration_and_status(puppet, program, writes, new_fifo):
    go, done = new_fifo("go"), new_fifo("done")
    puppet.start(f"await {go} write 77 signal {done}")
    script = f"{program} write 5 signal {go} await {done}; exit 3"
    assert stat_json("-e", writes, "-p", puppet.pid, "--", "sh", "-c", script, status=3)["totals"] == {
        "writes": 77
    }


def test_a_command_gets_the_environment_limits_and_signals_that_we_got():
    show = [
        "sh",
        "-c",
        "env; ulimit -n; ls /proc/$$/fd; grep SigBlk /proc/self/status; sh -c 'kill -PIPE $$'; echo $?",
    ]
    limited = ["prlimit", f"--nofile=40:{resource.getrlimit(resource.RLIMIT_NOFILE)[1]}"]
    options = {"env": {"PATH": os.environ["PATH"], "odd": "a=b"}}
    direct = subprocess.check_output([*limited, *show], text=True, **options)
    assert ebpmu("stat", "-o", os.devnull, "--", *show, prefix=limited, **options).stdout == direct


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, "exit"])
def test_every_ending_delivers_the_result(puppet, writes, ending):
    process = start_ebpmu("stat", "--json", "-e", writes, "-p", puppet.pid)
    puppet.do("write 31")
    puppet.finish() if ending == "exit" else process.send_signal(ending)
    assert json.loads(process.communicate(timeout=60)[0])["totals"] == {"writes": 31}
    assert process.returncode == 0


def test_a_duration_ends_the_command_too(program):
    result = stat_json("-d", "100ms", "--", program, "forever")
    assert result["seconds"] >= 0.1
    assert not os.path.exists(f"/proc/{result['rows'][0]['pid']}")


def test_a_signal_to_us_reaches_the_command(program, new_fifo):
    running = new_fifo("running")
    process = start_ebpmu("stat", "--json", "--", program, "signal", running, "forever")
    running.read_text()
    process.terminate()
    assert json.loads(process.communicate(timeout=60)[0])["rows"][0]["comm"] == "puppet"
    assert process.returncode == 128 + signal.SIGTERM


def test_an_output_file_replaces_a_longer_one_and_leaves_stdout_to_the_command(tmp_path):
    file = tmp_path / "result.json"
    file.write_text("old " * 10_000)
    assert ebpmu("stat", "--json", "-o", file, "--", "echo", "hi").stdout == "hi\n"
    assert json.loads(file.read_text())["rows"][0]["comm"] == "echo"


@pytest.mark.parametrize(("name", "flag"), [("a.json", "--json"), ("A.CSV", "--csv")])
def test_a_table_in_a_file_that_is_named_for_another_format_gets_a_note(tmp_path, name, flag):
    file = tmp_path / name
    assert f"you may want {flag}" in ebpmu("stat", "-e", "faults", "-o", file, "true").stderr
    assert "[total]" in file.read_text()
    assert "you may want" not in ebpmu("stat", "-e", "faults", flag, "-o", file, "true").stderr


def test_the_notes_on_events_come_with_the_first_interval_only():
    arguments = "stat", "-e", "duration_time,faults", "-I", "10", "--", "cat"
    with subprocess.Popen(
        [EBPMU, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as stat:
        lines = []
        while sum("[total]" in line for line in lines) < 3:
            lines.append(next(stat.stdout))
        stat.stdin.close()
        lines += stat.stdout
    assert sum(line.startswith("duration_time: ") for line in lines) == 1


def test_a_closed_standard_error_does_not_leak_into_the_result():
    assert (
        json.loads(subprocess.check_output(f"{EBPMU} stat --json -- echo hi 2>&-", shell=True))["schema"] == 1
    )


@pytest.mark.parametrize("redirection", ["-o /dev/stdout -- true >>", "-o /dev/stderr -- true 2>>"])
def test_a_log_that_is_appended_to_keeps_its_lines(tmp_path, redirection):
    log = tmp_path / "log"
    log.write_text("old\n" * 100)
    subprocess.run(f"{EBPMU} stat {redirection} {log}", shell=True, check=True, capture_output=True)
    assert log.read_text().startswith("old\n" * 100)
    assert "[total]" in log.read_text()


def test_a_name_that_matches_nothing_is_mentioned():
    assert "first 15 bytes" in ebpmu("stat", "--comm", "*no-such-name", "-d", "10ms").stderr


def test_after_sigkill_nothing_stays_attached(backend):
    process = start_ebpmu("stat", "--backend", backend)
    held = "".join(file.read_text() for file in Path(f"/proc/{process.pid}/fdinfo").iterdir())
    ids = {kind: set(map(int, re.findall(rf"{kind}_id:\s*(\d+)", held))) for kind in ("link", "prog", "map")}
    assert len(ids["link"]) >= 6

    def left():
        return {id_ for kind in ids for id_ in ids[kind] if oracle.bpf_object_exists(kind, id_)}

    assert left()
    process.kill()
    process.communicate()
    wait_until(lambda: not left(), left)


def test_top_without_a_terminal_prints_one_frame(program, writes, puppet):
    puppet.start("forever")
    frame = ebpmu("top", "-d", "0.1", "-H", "-p", puppet.pid).stdout
    assert frame.count("ebpmu top") == 1
    assert re.search(rf"^ *{puppet.pid} +{puppet.pid} +\d+\.\d .* puppet$", frame, re.MULTILINE)
    assert ebpmu("top", "-b", "-n", 3, "-i", "20ms", "-p", puppet.pid).stdout.count("ebpmu top") == 3


def test_llc_misses_are_counted_or_explained(puppet):
    puppet.start("times 100000 pages 2000 end")
    arguments = ("top", "--event", "LLC_MISSES", "-i", 0.2, "-n", 1, "-p", puppet.pid)
    frame, document = ebpmu(*arguments).stdout, json.loads(ebpmu(*arguments, "--json").stdout)
    (event,) = document["events"]
    if event["available"]:
        assert has_pmu()
        assert f"counted as {event['counted_as']}" in frame
        assert document["totals"]["LLC_MISSES"] is not None
    else:
        assert has_pmu() or "no PMU" in event["reason"]
        assert re.search(rf"{puppet.pid} +\d+\.\d +n/a puppet", frame)
        assert event["reason"] in frame
        assert document["totals"] == {"LLC_MISSES": None}
        assert event["reason"] in ebpmu("stat", "-e", "LLC_MISSES", "--", "true", status=1).stderr
