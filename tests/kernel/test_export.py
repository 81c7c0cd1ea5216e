"""What `ebpmu export` counts, against known work."""

import os
from contextlib import closing

import pytest

from ebpmu.model.losses import Loss
from tests.exporter import running_exporter
from tests.prometheus import promtool, running_prometheus
from tests.support import CPUS, after_mounts, as_nobody, has_pmu, wait_until

NAMES = ("namespace", "pod", "container")


def work(puppet, cgroup, writes):
    puppet.do(f"fork cgroup {cgroup.folder} write {writes} end")


def test_prometheus_gets_the_exact_count_and_loses_none_before_the_first_scrape(node, puppet, writes):
    series = 'ebpmu_container_events_total{namespace="shop",pod="cart-0",container="app",event="writes"}'
    with (
        running_exporter("-e", writes) as exporter,
        running_prometheus(exporter.url.netloc) as first,
        running_prometheus(exporter.url.netloc) as second,
    ):
        for prometheus in (first, second):
            prometheus.wait_for("up == 1")
        container = node.container("shop/cart-0", "app")
        work(puppet, container, 4321)
        container.remove()
        for prometheus in (first, second):
            prometheus.wait_for(f"{series} == 4321")
            assert prometheus.value(f"max_over_time({series}[5m]) - min_over_time({series}[5m])") == 4321
            assert prometheus.value(f"increase({series}[5m])") >= 4321  # it extrapolates
            assert prometheus.value(f"resets({series}[5m])") == 0


def test_a_new_series_is_zero_until_every_scraper_has_seen_it(node, puppet, writes):
    with (
        running_exporter("-e", writes) as exporter,
        closing(exporter.connect()) as quick,
        closing(exporter.connect()) as slow,
    ):

        def seen_by(scraper):
            scrape = exporter.scrape(scraper)
            # The exporter notes a scrape as seen after sending it, and before its next answer.
            scraper.request("GET", "/healthz")
            scraper.getresponse().read()
            return scrape.value("container_events_total", container="app")

        assert (seen_by(quick), seen_by(slow)) == (None, None)
        work(puppet, node.container("shop/cart", "app"), 70)
        assert exporter.after_a_drain().writes() == {"app": 70}
        assert [seen_by(each) for each in (quick, quick, quick, slow, quick, slow)] == [0, 0, 0, 0, 70, 70]


def test_short_lived_processes_in_cgroups_that_are_removed(node, puppet, writes, backend):
    with running_exporter("-e", writes, "-i", 0.5, "--backend", backend) as exporter:
        for number in range(1, 41):
            container = node.container(f"jobs/job-{number}", "step")
            puppet.do(f"times 5 fork cgroup {container.folder} write {number} end end")
            container.remove()
        scrape = exporter.after_a_drain()
    expected = {("jobs", f"job-{number}", "step"): 5 * number for number in range(1, 41)}
    assert scrape.writes(label=NAMES) == expected


def test_a_late_name_a_missing_one_and_a_restart(node, puppet, writes):
    with running_exporter("-e", writes) as exporter:
        late, sandbox = node.container("shop/cart"), node.container("shop/cart")
        work(puppet, late, 5)
        work(puppet, sandbox, 60)
        exporter.after_a_drain()
        node.link(late, "app")
        work(puppet, node.container("shop/cart", "app"), 700)
        scrape = exporter.wait_for(lambda scrape: sum(scrape.writes().values()) == 765)
    assert scrape.writes(label=NAMES) == {("shop", "cart", "app"): 705, ("shop", "cart", sandbox.id[:12]): 60}


def test_several_groups_agree_and_pass_promtool(node, puppet, writes):
    groups = ("container,socket", "cgroup", "comm", "process", "thread", "cpu", "core")
    with running_exporter("-e", f"{writes},cs", *(f"--by={by}" for by in groups)) as exporter:
        container = node.container("shop/cart", "app")
        puppet.do(f"cpu {CPUS[-1]}")
        [pid] = puppet.do(f"fork name known cgroup {container.folder} write 33 end")
        scrape = exporter.after_a_drain()
    assert scrape.writes() == {"app": 33}
    assert scrape.writes("cgroup") == {container.path: 33}
    assert scrape.writes("comm") == {"known": 33}
    assert scrape.writes("process", ("pid", "comm")) == {(str(pid), "known"): 33}
    assert scrape.writes("thread", "tid") == {str(pid): 33}
    assert scrape.writes("cpu") == {str(CPUS[-1]): 33}
    switches = {
        sum(
            each.value
            for each in scrape.samples
            if each.name == f"ebpmu_{group}_events_total" and each.labels["event"] == "context-switches"
        )
        for group in ("cgroup", "comm", "process", "thread", "cpu", "core")
    }
    assert len(switches) == 1
    without_bpf = {"unread_threads", "switch_records", "task_records", "setuid_programs"}
    assert scrape.by("cause", "lost_total").keys() == set(Loss) - without_bpf
    promtool("check", "metrics", input=scrape.text)


def test_past_the_limit_the_rest_goes_to_a_remainder(node, puppet, writes):
    with running_exporter("-e", writes, "--max-series", 12) as exporter:
        for number in range(20):
            work(puppet, node.container(f"shop/pod-{number}", f"app-{number}"), 10)
        scrape = exporter.after_a_drain()
    assert sum(scrape.writes().values()) == 200
    assert scrape.writes()["[remainder]"] >= 140
    rows = scrape.by(NAMES, "container_cpu_seconds_total")
    assert len(rows.keys() - {("", "", "[remainder]"), ("", "", "[overflow]")}) == 6
    assert scrape.value("series", group="container") == 2 * len(rows)
    assert scrape.value("series_limit", group="container") == 12


def test_what_has_ended_expires_and_what_is_only_idle_stays(node, new_puppet, writes):
    with running_exporter("-e", writes, "--by", "container", "--by", "process", "--expire", 0.5) as exporter:
        puppets = {name: new_puppet() for name in ("idle", "ended")}
        containers = {name: node.container("shop/cart", name) for name in puppets}
        for name, puppet in puppets.items():
            puppet.do(f"cgroup {containers[name].folder} write 9")
        exporter.wait_for(lambda scrape: scrape.writes() == {"idle": 9, "ended": 9})
        puppets["ended"].finish()
        containers["ended"].remove()
        exporter.wait_for(
            lambda scrape: (
                (scrape.writes(), scrape.writes("process", "pid"))
                == ({"idle": 9}, {str(puppets["idle"].pid): 9})
            )
        )


def test_a_series_outlasts_the_time_in_which_it_is_shown_as_zero(node, puppet, writes):
    with (
        running_exporter("-e", writes, "--expire", 2) as exporter,
        closing(exporter.connect()) as quick,
        closing(exporter.connect()) as slow,
    ):

        def seen_by(scraper):
            return exporter.scrape(scraper).value("container_events_total", container="app")

        assert (seen_by(quick), seen_by(slow)) == (None, None)
        container = node.container("shop/cart", "app")
        work(puppet, container, 70)
        container.remove()
        drains = exporter.after_a_drain().value("drains_total")
        wait_until(lambda: exporter.scrape(quick).value("drains_total") > drains + 30)
        assert seen_by(slow) == 0
        # The server notes a delivery after it has sent the last byte, and another request can come first.
        wait_until(lambda: seen_by(quick) == 70)
        assert seen_by(slow) == 70
        exporter.wait_for(lambda scrape: not scrape.writes())


def test_a_former_name_expires_while_its_task_lives(puppet, writes):
    with running_exporter("-e", writes, "--by=thread", "--expire", 1) as exporter:
        for name, count in (("former", 3), ("present", 40)):
            puppet.do(f"name {name} write {count}")
            assert exporter.after_a_drain().writes("thread", "comm")[name] == count
        exporter.wait_for(lambda scrape: scrape.writes("thread", "comm") == {"present": 40})


def test_an_idle_container_stays_when_the_child_cgroup_that_ran_last_is_gone(node, puppet, writes):
    with running_exporter("-e", writes, "--expire", 1) as exporter:
        idle, ended = node.container("shop/cart", "idle"), node.container("shop/cart", "ended")
        child = node.cgroup(idle.path.removeprefix(node.cgroup("").path) + "/job")
        for cgroup in (child, ended):
            work(puppet, cgroup, 9)
            cgroup.remove()
        exporter.wait_for(lambda scrape: scrape.writes() == {"idle": 9, "ended": 9})
        assert exporter.wait_for(lambda scrape: "ended" not in scrape.writes()).writes() == {"idle": 9}


def test_threads_that_do_not_fit_are_in_an_overflow_series(puppet, writes):
    with running_exporter("-e", writes, "--max-threads", 1) as exporter:
        puppet.do("times 50 fork write 2 end end")
        scrape = exporter.after_a_drain()
    assert sum(scrape.writes().values()) == 100
    assert scrape.writes()["[overflow]"] > 0
    assert scrape.value("lost_total", cause="map_full") > 0


def test_names_with_any_bytes(node, puppet, writes):
    comms = ["a%22b%5Cc", "line%0Abreak%0D", "cut%E2%82", "%FF", "%5Cxff", "[remainder]", "[overflow]"]
    groups = ("--by=comm", "--by=container", "--by=cgroup")
    with running_exporter("-e", writes, *groups) as exporter:
        for comm in comms:
            puppet.do(f"fork name {comm} write 1 end")
        container = node.container('sh"op/ca\nrt', os.fsdecode(b"a\xff\\"))
        odd = node.cgroup(os.fsdecode(b'/"\xfe\\'))
        for cgroup, count in ((container, 20), (odd, 300)):
            cgroup.add(puppet.pid)
            puppet.do(f"nap 1 write {count} nap 1")
        scrape = exporter.after_a_drain()
    promtool("check", "metrics", input=scrape.text)
    once = dict.fromkeys(['a"b\\c', "line\\nbreak\\r", "cut\\xe2\\x82", "[remainder]", "[overflow]"], 1)
    assert scrape.writes("comm") == once | {"\\xff": 2, "puppet": 320}
    assert scrape.writes(label=NAMES)['sh"op', "ca\\nrt", "a\\xff\\"] == 20
    assert scrape.writes("cgroup")[node.cgroup("").path + '/"\\xfe\\'] == 300


def test_events_have_one_spelling_and_unavailable_ones_no_counts():
    with running_exporter("-e", "FAULTS,page-faults,faults:u,cs/name=mine/,cpu-cycles") as exporter:
        scrape = exporter.after_a_drain()
    counted = {"page-faults", "page-faults:u", "mine"} | ({"cycles"} if has_pmu() else set())
    assert scrape.by("event", "event_available") == {"cycles": 0} | dict.fromkeys(counted, 1)
    assert scrape.by("event", "container_events_total").keys() == counted
    assert scrape.by("event", "event_coverage_ratio").keys() == counted
    assert scrape.value("event_coverage_ratio", event="mine") == 1
    assert scrape.by("event", "event_info", counted_as="context-switches") == {"mine": 1}


def test_the_default_events_say_whether_there_is_a_pmu():
    with running_exporter() as exporter:
        scrape = exporter.after_a_drain()
        assert exporter.get("/healthz") == (200, b"ok\n")
    assert scrape.value("event_available", event="instructions") == has_pmu()
    assert ("cannot count cycles" in exporter.messages) != has_pmu()
    assert sum(scrape.by("container", "container_cpu_seconds_total").values()) > 0


@pytest.fixture
def as_in_a_pod(node, tmp_path):
    """In namespaces of its own, with the host's cgroup tree mounted beside its own, and two capabilities."""
    own = node.container("ebpmu/exporter", "ebpmu")
    tree = str(own.folder).removesuffix(own.path)
    (tmp_path / "host").mkdir()
    return [
        *after_mounts(
            f"echo $$ > {own.folder}/cgroup.procs\n"
            f"mount --bind -o ro {tree} {tmp_path}/host; umount -l {tree}"
        ),
        *("unshare", "--cgroup", "--pid", "--fork", "--mount-proc", "--kill-child"),
        *after_mounts(f"mount -t cgroup2 none {tree}"),
    ]


def test_from_inside_a_pod(node, puppet, writes, as_in_a_pod):
    with open("/proc/sys/kernel/perf_event_paranoid") as paranoid:
        more = ["sys_admin"] if int(paranoid.read()) > 2 else []
    older = node.container("shop/cart", "older", shape="/{id}")
    with running_exporter(
        "-e", writes, prefix=[*as_in_a_pod, *as_nobody("bpf", "perfmon", *more)]
    ) as exporter:
        newer = node.container("shop/cart", "newer")
        work(puppet, older, 4)
        work(puppet, newer, 50)
        newer.remove()
        assert exporter.after_a_drain().writes() == {"older": 4, "newer": 50}
