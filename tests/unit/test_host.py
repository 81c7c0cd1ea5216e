import os
import random
import re
from fnmatch import fnmatchcase

import pytest

from ebpmu import UsageError
from ebpmu.counting.comm_pattern import NamePattern
from ebpmu.errors import UnavailableError
from ebpmu.host import privileges, processes
from ebpmu.host.cgroups import path_below
from ebpmu.host.facts import cpu_name
from ebpmu.host.machine import format_cpu_list, parse_cpu_list
from ebpmu.host.mounts import Mount, find_mounts
from ebpmu.host.processes import decode_name


def test_cpu_lists_round_trip():
    generator = random.Random(3)
    for _ in range(300):
        cpus = frozenset(generator.sample(range(40), generator.randint(0, 30)))
        assert parse_cpu_list(format_cpu_list(cpus)) == cpus
    assert format_cpu_list(frozenset({0, 1, 2, 5, 7, 8})) == "0-2,5,7-8"
    assert parse_cpu_list(" 5, 0 - 2 1-3,,\r\n") == {0, 1, 2, 3, 5}


@pytest.mark.parametrize("text", ["a", "1-", "-1", "1-2-3", "2-1", "0-999999999", "²", "9" * 5000])
def test_bad_cpu_lists(text):
    with pytest.raises(UsageError):
        parse_cpu_list(text)


def test_mount_points_with_odd_characters(tmp_path):
    mountinfo = tmp_path / "mountinfo"
    mountinfo.write_text(
        "1 0 0:1 / /a rw - tmpfs cgroup2 rw\n2 0 0:2 /pod /my\\040cg rw shared:1 - cgroup2 none rw\n"
    )
    assert find_mounts("cgroup2", mountinfo) == [Mount("/pod", "/my cg")]


@pytest.mark.parametrize(
    ("root", "path", "below"),
    [
        ("/", "/", ""),
        ("/", "/a/b", "/a/b"),
        ("/docker/1", "/docker/1", ""),
        ("/docker/1", "/docker/1/a", "/a"),
        ("/docker/1", "/docker/1/docker/1/a", "/docker/1/a"),
        ("/docker/1", "/docker/12", "/docker/12"),
        ("/../..", "/../../a", "/a"),
        ("/../..", "/a", "/a"),
    ],
)
def test_the_root_of_a_mount_is_taken_from_a_cgroups_path_once_and_whole(root, path, below):
    assert path_below(Mount(root, "/sys/fs/cgroup"), path) == below


def hide_files(monkeypatch, *prefixes):
    stat = os.stat

    def stat_of_the_rest(path, **options):
        return stat("/proc/self/absent" if str(path).startswith(prefixes) else path, **options)

    monkeypatch.setattr(os, "stat", stat_of_the_rest)


def test_a_kernel_built_without_namespaces_has_only_the_initial_ones(monkeypatch):
    status = re.sub(rb"\nNS\w+:.*", b"", processes.read_or_empty("/proc/self/status"))
    monkeypatch.setattr(processes, "read_or_empty", lambda _: status)
    hide_files(monkeypatch, "/proc/self/ns/pid", "/proc/self/ns/user")
    assert processes.own_pid_namespace() is None
    assert not privileges.in_user_namespace()


def test_a_proc_that_lacks_this_process_is_not_taken_for_such_a_kernel(monkeypatch):
    monkeypatch.setattr(processes, "read_or_empty", lambda _: b"")
    hide_files(monkeypatch, "/proc/self/ns")
    with pytest.raises(UnavailableError, match="mount it anew"):
        processes.own_pid_namespace()
    with pytest.raises(FileNotFoundError):
        privileges.in_user_namespace()


def test_a_name_ends_at_its_first_nul_and_may_be_cut_inside_a_character():
    assert decode_name(b"loop\0et\0") == "loop"
    assert decode_name("a€".encode()[:3]) == "a\\xe2\\x82"


def test_name_patterns_agree_with_fnmatch():
    generator, matches = random.Random(4), 0
    for _ in range(600):
        pattern = "".join(
            generator.choices(["a", "B", "/", "*", "?", "[ab]", "[!a]"], k=generator.randint(1, 5))
        )
        compiled = NamePattern(pattern)
        for _ in range(20):
            name = "".join(generator.choices("aAb/", k=generator.randint(0, 6)))
            assert compiled.matches(name.encode()) == fnmatchcase(name.lower(), pattern.lower()), (
                pattern,
                name,
            )
            matches += compiled.matches(name.encode())
    assert matches > 500


def test_a_long_pattern_is_cut_as_the_kernel_cuts_names():
    assert NamePattern("systemd-journald").matches(b"systemd-journal")
    assert not NamePattern("systemd-journald").matches(b"systemd-journa")


@pytest.mark.parametrize(
    ("cpuinfo", "name"),
    [
        ({"model name": "AMD EPYC", "CPU part": "0x1"}, "AMD EPYC"),
        ({"CPU part": "0xd0c"}, "CPU part 0xd0c"),
        ({"model name": "", "processor": "0"}, "unknown CPU"),
    ],
)
def test_a_cpu_is_named_by_what_is_known(cpuinfo, name):
    assert cpu_name(cpuinfo) == name
