"""What `ebpmu export --waits` serves, against the scheduler's own figures."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from ebpmu.model.waits import Cause
from tests.cgroups import quota_maker
from tests.exporter import running_exporter
from tests.node import favour
from tests.prometheus import promtool
from tests.support import CPUS, NEW_PID_NAMESPACE, after_mounts, ebpmu, wait_until

WAITS = ("--waits", "-e", "page-faults")
ROW_SERIES = 22


def run_queue_seconds(puppet):
    wait_until(lambda: Path(f"/proc/{puppet.pid}/syscall").read_text() != "running\n")
    return int(Path(f"/proc/{puppet.pid}/schedstat").read_text().split()[1]) / 1e9


def causes(scrape, group="container", **labels):
    return scrape.by("cause", f"{group}_run_queue_seconds_total", **labels)


def total(scrape, metric, **labels):
    name = f"ebpmu_{metric}"
    return sum(
        each.value for each in scrape.samples if each.name == name and labels.items() <= each.labels.items()
    )


def hidden_seconds(scrape):
    """The most time that a VM's hidden agent can have moved between the states."""
    return 2 * scrape.value("missed_switch_seconds_total")


def about(seconds, scrape):
    return pytest.approx(seconds, abs=0.03 * seconds + hidden_seconds(scrape))


@pytest.fixture
def tenant(new_puppet):
    """Starts a puppet on the last CPU, and returns once it is asleep there."""

    def start(name, cgroup=None, nice=-10):
        puppet = new_puppet()
        favour(puppet.pid, nice)  # or other work would be among the largest holders
        puppet.do(f"name {name} cpu {CPUS[-1]} " + (f"cgroup {cgroup.folder} " if cgroup else "") + "nap 1")
        run_queue_seconds(puppet)
        return puppet

    return start


def contend(victim, *rivals):
    """Returns how long the victim has waited, by the scheduler's account."""
    before = run_queue_seconds(victim)
    for rival in rivals:
        rival.start("forever")
    victim.do("spin 300")
    for rival in rivals:
        rival.kill()
    return run_queue_seconds(victim) - before


def test_without_cgroup_trees_no_wait_is_a_containers_and_throttling_is_not_0(tenant, tmp_path):
    victim, rival = tenant("victim"), tenant("rival")
    flags, prefix = ("--by", "comm", "--record", tmp_path), after_mounts("umount -a -l -t cgroup,cgroup2")
    with running_exporter(*WAITS, *flags, "-i", "0.2", prefix=prefix) as exporter:
        expected = contend(victim, rival)
        scrape = exporter.after_a_drain()
    found = causes(scrape, "comm", comm="victim")
    # A cgroup that another test makes meanwhile does get a path.
    assert found["container"] + found["host"] < 0.2 * found["unknown"]
    assert (sum(found.values()), "throttled" in found) == (about(expected, scrape), False)
    replayed = map(
        json.loads, ebpmu("top", "--json", "--replay", tmp_path, "-p", victim.pid).stdout.splitlines()
    )
    waits = [row["waits"] for interval in replayed for row in interval["rows"]]
    assert {each["throttled_ns"] for each in waits} == {None}
    assert sum(each["causes"]["container"] for each in waits) < 0.2e9 * expected
    assert any(holder["pid"] == rival.pid for each in waits for holder in each["delayed_by"])


def test_the_victim_and_the_suspects_are_named_in_every_group(node, tenant):
    web, batch = node.container("shop/web-0", "server"), node.container("batch/indexer", "main")
    victim, rivals = tenant("victim", web), (tenant("rival", batch), tenant("daemon", node.cgroup("/daemon")))
    groups = ("container,socket", "cgroup", "comm", "process", "thread", "cpu", "core")
    with running_exporter(*WAITS, *(f"--by={by}" for by in groups)) as exporter:
        expected = contend(victim, *rivals)
        scrape = exporter.after_a_drain()

    promtool("check", "metrics", input=scrape.text)
    by_cause = causes(scrape, pod="web-0")
    assert by_cause.keys() == set(Cause)
    by_rival = scrape.value("container_delayed_by_seconds_total", pod="web-0", holder_pod="indexer")
    assert 0.1 < by_rival <= by_cause["container"]
    # The rival runs for hardly longer than the victim waits, and a part of the blame may go by samples.
    assert by_rival < 1.2 * total(scrape, "container_cpu_seconds_total", pod="indexer") + hidden_seconds(
        scrape
    )
    assert by_cause["host"] > 0.1
    assert by_cause["self"] == by_cause["throttled"] == 0
    rows = {
        "container": ("container", "server", "main"),
        "cgroup": ("cgroup", web.path, batch.path),
        "comm": ("comm", "victim", "rival"),
        "process": ("pid", str(victim.pid), str(rivals[0].pid)),
        "thread": ("tid", str(victim.pid), str(rivals[0].pid)),
    }
    for group, (label, own, other) in rows.items():
        own, holder = {label: own}, {f"holder_{label}": other}
        assert sum(causes(scrape, group, **own).values()) == about(expected, scrape)
        assert scrape.value(f"{group}_run_queue_wait_seconds_sum", **own) == about(expected, scrape)
        assert scrape.value(f"{group}_delayed_by_seconds_total", **own, **holder) == by_rival
        assert scrape.value(f"{group}_caused_run_queue_seconds_total", **{label: other}) > by_rival
    # Every group has the same waits, but that by container holds some back for a name.
    ended = {total(scrape, f"{by}_run_queue_wait_seconds_count") for by in groups[1:]}
    assert len(ended) == 1
    assert causes(scrape, "cpu", cpu=str(CPUS[-1]))["container"] > by_rival


def test_a_cpus_row_tells_containers_from_the_host_without_naming_tasks(node, tenant):
    victim, rival = tenant("victim"), tenant("rival", node.container("batch/indexer", "main"))
    with running_exporter(*WAITS, "--by=container", "--by=cpu") as exporter:
        contend(victim, rival)
        scrape = exporter.after_a_drain()
    by_cause = causes(scrape, "cpu", cpu=str(CPUS[-1]))
    assert (
        by_cause["container"]
        > 0.9 * scrape.value("container_caused_run_queue_seconds_total", pod="indexer")
        > 0.1
    )
    assert by_cause["host"] > 0.1


def test_a_container_that_waits_for_itself_blames_nobody(node, tenant):
    web = node.container("shop/web-0", "server")
    victim, sibling = tenant("victim", web), tenant("sibling", web)
    with running_exporter(*WAITS) as exporter:
        contend(victim, sibling)
        scrape = exporter.after_a_drain()
    assert causes(scrape, pod="web-0")["self"] > 0.2
    assert scrape.value("container_delayed_by_seconds_total", pod="web-0", holder_pod="web-0") is None


def test_waits_are_held_for_a_late_name_and_start_at_zero(node, tenant):
    web, batch = node.container("shop/web-0", "server"), node.container("batch/indexer")
    victim, rival = tenant("victim", web), tenant("rival", batch)
    with running_exporter(*WAITS) as exporter, closing(exporter.connect()) as scraper:
        exporter.scrape(scraper)
        expected = contend(victim, rival)
        node.link(batch, "main")
        scrape, first = exporter.after_a_drain(), exporter.scrape(scraper)

    def of_victim(scrape):
        return {each.name: each.value for each in scrape.samples if each.labels.get("pod") == "web-0"}

    assert of_victim(first) == dict.fromkeys(of_victim(scrape), 0)
    by_cause = causes(scrape, pod="web-0")
    assert sum(by_cause.values()) == about(expected, scrape)
    assert total(scrape, "container_delayed_by_seconds_total", pod="web-0", holder_pod="indexer") > 0.1 or (
        scrape.value("container_cpu_seconds_total", container=batch.id[:12])  # it took over 5 s
    )


def test_past_the_limit_waits_go_to_the_remainder_and_what_has_ended_expires(node, tenant):
    web, batch = node.container("shop/web-0", "server"), node.container("batch/indexer", "main")
    victim, rival = tenant("victim", web), tenant("rival", batch)
    with (
        running_exporter(*WAITS, "--max-series", ROW_SERIES) as full,
        running_exporter(*WAITS, "--expire", 1) as brief,
    ):
        expected = contend(victim, rival)
        scrape = full.after_a_drain()
        batch.remove()
        later = brief.wait_for(lambda scrape: "indexer" not in scrape.text)

    assert scrape.by("container", "container_caused_run_queue_seconds_total").keys() >= {"[remainder]"}
    assert "web-0" not in scrape.text
    assert sum(causes(scrape, container="[remainder]").values()) > expected
    exported = [each for each in scrape.samples if each.name.startswith("ebpmu_container_")]
    assert scrape.value("series", group="container") == len(exported) <= 2 * ROW_SERIES + 2
    assert scrape.value("series_limit", group="container") == ROW_SERIES
    assert sum(causes(later, pod="web-0").values()) == about(expected, later)


def test_a_limit_below_one_row_is_refused():
    refusal = ebpmu("export", "--listen=127.0.0.1:0", *WAITS, "--max-series", ROW_SERIES - 1, status=2)
    assert f"at least {ROW_SERIES}" in refusal.stderr


def test_waits_are_served_only_on_request():
    with running_exporter(*WAITS[1:]) as exporter:
        assert "run_queue" not in exporter.after_a_drain().text


def test_a_throttled_cgroup_blames_nobody_when_seen_from_a_pod(new_cgroup, tenant, tmp_path):
    with quota_maker() as new_quota:
        limited, ours = new_quota("limited"), new_quota("ours")
        # A runtime gives a container the same path in every hierarchy.
        victim = tenant("victim", new_cgroup("limited") if limited.is_v1 else limited)
        limited.add(victim.pid)
        limited.limit(10)
        rival = tenant("rival", nice=0)
        # It also mounts the container's own cgroup, before any volume.
        in_a_pod = after_mounts(
            f"mkdir {tmp_path}/own {tmp_path}/host; mount --bind {ours.folder} {tmp_path}/own\n"
            f"mount --rbind /sys/fs/cgroup {tmp_path}/host; umount -l /sys/fs/cgroup"
        )
        with running_exporter(*WAITS, "--by=cgroup", prefix=[*in_a_pod, *NEW_PID_NAMESPACE]) as exporter:
            victim.start("forever")
            wait_until(limited.throttled_ns)
            before = exporter.after_a_drain()
            rival.start("forever")
            start_ns = limited.throttled_ns()
            wait_until(lambda: limited.throttled_ns() > start_ns + 500e6)
            after = exporter.after_a_drain()
        victim.kill()
    first, last = (causes(scrape, "cgroup", cgroup=f"/{limited.folder.name}") for scrape in (before, after))
    assert last["throttled"] - first["throttled"] > 0.3
    assert last["host"] - first["host"] < 0.1 * (last["throttled"] - first["throttled"])


def test_a_holder_that_is_no_target_is_named_and_has_no_row(tenant):
    victim, rival = tenant("victim"), tenant("rival")
    with running_exporter(*WAITS, "--by", "comm", "-p", victim.pid) as exporter:
        contend(victim, rival)
        scrape = exporter.after_a_drain()
    assert scrape.value("comm_delayed_by_seconds_total", comm="victim", holder_comm="rival") > 0
    assert {each.labels["comm"] for each in scrape.samples if "comm" in each.labels} == {"victim"}
